-- The diagnostics of the rows that a model was fitted to. What deleting a row would do follows from its
-- residual and leverage, so nothing is refitted.

-- name: members
SELECT *,
    usable AND is_known AS in_fit,
    CASE WHEN usable THEN weight * known_distance END AS hat
FROM $previous;

-- name: leverages
SELECT *,
    CASE WHEN hat > $leverage_one THEN 1 ELSE hat END AS leverage,
    CASE WHEN hat <= $leverage_one THEN 1 - hat END AS slack
FROM $previous;

-- name: standardized
-- NULL where the leverage is 1 or the fit is exact, since both make it 0/0.
SELECT *,
    SQRT(ABS(weight)) / NULLIF(sigma, 0) * residual / SQRT(slack) AS std_residual,
    leverage / slack AS leverage_odds
FROM $previous;

-- name: squared
SELECT *,
    std_residual * std_residual AS squared_residual
FROM $previous;

-- name: deleted
-- The residual variance without this row, over that with it. NULL if the other rows fit exactly.
SELECT *,
    CASE WHEN squared_residual < df * (1 - $deletion_resolution) THEN (df - squared_residual) / NULLIF(df - 1, 0) END
        AS variance_ratio
FROM $previous;

-- name: studentized
SELECT *,
    std_residual / SQRT(variance_ratio) AS student_residual,
    squared_residual * leverage_odds / NULLIF(model_rank, 0) AS cooks_distance
FROM $previous;

-- name: influence
SELECT *,
    student_residual * SQRT(leverage_odds) AS dffits,
    df > 1 AND std_residual IS NOT NULL AS is_testable
FROM $previous;

-- name: without_dffits
-- With one degree of freedom no sigma is left once a row is deleted, so the whole fit's stands in for it.
SELECT *,
    leverage = 1 OR is_testable
        OR COALESCE(squared_residual * leverage_odds > influence_threshold * influence_threshold, FALSE)
        AS is_influential_anyway
FROM $previous;

-- name: flagged
-- A testable row with no studentized residual is the only one off an exact fit: its statistic is infinite.
SELECT *,
    CASE WHEN in_fit THEN COALESCE(ABS(student_residual) > outlier_threshold, is_testable) END AS is_outlier,
    leverage > leverage_threshold OR leverage = 1 AS is_high_leverage,
    CASE WHEN in_fit THEN COALESCE(ABS(dffits) > influence_threshold, is_influential_anyway) END AS is_influential,
    CASE
        WHEN in_fit THEN 'ok'
        WHEN is_missing THEN 'missing'
        WHEN NOT is_finite THEN 'not_finite'
        WHEN weight = 0 THEN 'zero_weight'
        ELSE 'group_not_fitted'
    END AS status
FROM $previous;

-- name: any_flag
SELECT *,
    COALESCE(is_outlier OR is_high_leverage OR is_influential, FALSE) AS is_flagged
FROM $previous;
