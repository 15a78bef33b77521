-- The passes that sum over a solved model's residuals: refining, and robust covariances.

-- name: residuals
SELECT *,
    usable AND cell_id IS NOT NULL AS counted,
    (response - response_shift) - centred_fit AS residual
FROM $previous;

-- name: scores
-- A robust covariance sums the squares of x times this, by row or by cluster. HC2 divides each square by
-- 1 - h, and HC3 by (1 - h) squared.
SELECT *,
    CASE $power
        WHEN 0 THEN weight * residual
        WHEN 1 THEN weight * residual / SQRT(GREATEST(1 - weight * distance, 1e-10))
        WHEN 2 THEN weight * residual / GREATEST(1 - weight * distance, 1e-10)
    END AS score
FROM $previous;
