-- Which rows can take part in a fit. Each step here and in the other files reads the one before it.

-- name: finite
-- NaN and the infinities fail this comparison on every engine.
SELECT *,
    NOT lacks_predictor AND COALESCE($predictors_are_finite, FALSE) AS has_predictors,
    CASE WHEN ABS(given_response) < $largest THEN $flushed_response END AS response,
    CASE WHEN ABS(given_weight) < $largest THEN given_weight END AS weight
FROM $previous;

-- name: screened
SELECT *,
    lacks_predictor OR lacks_other AS is_missing,
    has_predictors AND weight IS NOT NULL AND $response_is_finite AS is_finite,
    has_predictors AND NOT lacks_other AND COALESCE(weight > 0, FALSE) AND $response_is_finite AS usable
FROM $previous;
