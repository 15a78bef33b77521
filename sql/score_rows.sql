-- The statistics of new rows, which had no part in the fit.

-- name: compared
SELECT *,
    NULLIF(ABS(weight), 0) * known_distance AS leverage,
    residual / NULLIF(se_prediction, 0) AS std_residual,
    CASE
        WHEN is_missing THEN 'missing'
        WHEN NOT is_finite THEN 'not_finite'
        WHEN group_id IS NULL THEN 'unseen_group'
        WHEN sigma IS NULL THEN 'group_not_fitted'
        WHEN NOT is_known THEN 'unseen_level'
        WHEN NOT is_estimable THEN 'not_estimable'
        WHEN weight < 0 THEN 'negative_weight'
        WHEN weight = 0 THEN 'zero_weight'
        ELSE 'ok'
    END AS status
FROM $previous;

-- name: judged
-- An exact fit has intervals of no width, and a row is outside them only by more than rounding.
SELECT *,
    CASE WHEN se_prediction = 0 THEN ABS(residual) > 1e-9 * (ABS(known_fit) + ABS(response_shift)) END
        AS breaks_exact_fit
FROM $previous;

-- name: flagged
SELECT *,
    leverage > leverage_threshold AS is_high_leverage,
    COALESCE(ABS(std_residual) > t_new, breaks_exact_fit) AS is_outside_interval,
    COALESCE(ABS(std_residual) > outlier_threshold, breaks_exact_fit) AS is_outlier
FROM $previous;
