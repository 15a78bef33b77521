-- What the audit asks of the rows, after the steps of fit_rows.sql.

-- name: scaled
-- On these scales no power overflows, and none loses digits to a large mean.
SELECT *,
    (known_fit - fit_mean) / fit_spread AS scaled_fit,
    SQRT(ABS(weight)) * residual / NULLIF(sigma, 0) AS scaled_residual,
    weight * $numeric_distance AS numeric_leverage
FROM $previous;

-- name: ranked
-- The review's order is the leverage of [X y], which is h + w e^2 / RSS, without the part that levels give.
-- It is large for a row that is far from the others in any direction, be it a predictor's or the response's.
SELECT *,
    n_obs * (numeric_leverage + COALESCE(scaled_residual * scaled_residual / df, 0)) AS oddity,
    CAST($has_factors AND is_high_leverage AND NOT is_outlier
        AND numeric_leverage + weight / total_weight <= leverage_threshold AS INTEGER) AS is_rare
FROM $previous;

-- name: tenths
SELECT group_id, tenth, MAX(scaled_fit) AS top
FROM (
    SELECT group_id, scaled_fit, NTILE(10) OVER (PARTITION BY group_id ORDER BY scaled_fit) AS tenth
    FROM $rows
    WHERE in_fit
) AS tiles
GROUP BY group_id, tenth;

-- name: lack_of_fit
-- Rows with the same predictors have the same fitted value, so their mean residual is the model's own error.
-- Here a row stands for all of those, and has their sums.
SELECT group_id, COUNT(*) AS n_distinct, SUM(pull / mass * pull) AS lack
FROM $rows
GROUP BY group_id;

-- name: durbin_watson
SELECT group_id, SUM(step * step) AS squared_steps
FROM (
    SELECT group_id, scaled_residual - LAG(scaled_residual) OVER ($partition ORDER BY $order) AS step
    FROM $rows
    WHERE in_fit
) AS steps
GROUP BY group_id;

-- name: scatter
-- Points that would be drawn on top of each other become one, at their mean. The grid spans the rows that meet $condition.
SELECT group_id, AVG(x) AS x, AVG(y) AS y, COUNT(*) AS n, is_flagged
FROM (SELECT group_id, is_flagged, $x AS x, $y AS y FROM $rows) AS points
JOIN (
    SELECT group_id,
        MIN($x) AS x_low, NULLIF(MAX($x) - MIN($x), 0) AS x_span,
        MIN($y) AS y_low, NULLIF(MAX($y) - MIN($y), 0) AS y_span
    FROM $rows
    WHERE $condition
    GROUP BY group_id
) AS spans USING (group_id)
WHERE x IS NOT NULL AND y IS NOT NULL
GROUP BY group_id, is_flagged, FLOOR((x - x_low) / x_span * $across), FLOOR((y - y_low) / y_span * $up);
