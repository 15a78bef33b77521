-- The statistics of --stats. A run has only the steps that it asked for.

-- name: loo_residual
SELECT *,
    residual / slack AS loo_residual
FROM $previous;

-- name: covratio
-- The power is kept within the range of a double, outside which PostgreSQL raises an error.
SELECT *,
    CASE
        WHEN model_rank * LN(variance_ratio) < -690 THEN 0
        WHEN model_rank * LN(variance_ratio) < 680 THEN POWER(variance_ratio, model_rank) / slack
    END AS covratio
FROM $previous;

-- name: mahalanobis
-- The distance from the centre of the predictors, or from zero in a model without an intercept.
SELECT *,
    CASE WHEN in_fit THEN SQRT((n_obs - 1) / n_obs * GREATEST(total_weight * known_distance - $intercept, 0)) END
        AS mahalanobis
FROM $previous;

-- name: dfbetas
-- Deleting a row moves the coefficients by (X'WX)^-1 x times this, in their standard errors without it.
SELECT *,
    weight * residual / NULLIF(slack * sigma * SQRT(variance_ratio), 0) AS deletion_scale
FROM $previous;

-- name: outlier_p_value_ratio
-- SQL has no t distribution. See t_tail_series in regpipe/linear/distributions.py.
SELECT *,
    student_residual * student_residual / NULLIF(df - 1, 0) AS tail_ratio
FROM $previous;

-- name: outlier_p_value_distance
SELECT *,
    SQRT((df - 1) * $log1p_of_ratio) AS tail_z
FROM $previous;

-- name: outlier_p_value_place
SELECT *,
    LEAST(2 * tail_z / (tail_z + 4) * (tail_limit + 4) / tail_limit - 1, 1) AS tail_x
FROM $previous;

-- name: outlier_p_value_angle
SELECT *,
    ACOS(tail_x) AS tail_angle
FROM $previous;

-- name: outlier_p_value
SELECT *,
    CASE
        WHEN tail_z > tail_limit THEN 0
        WHEN tail_z >= 0 THEN LEAST(EXP($series - tail_z * tail_z / 2), 1)
    END AS outlier_p_value
FROM $previous;
