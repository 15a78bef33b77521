-- Which rows can take part in a fit. Each step here and in the other files reads the one before it.

-- name: tested
-- NaN and the infinities fail a comparison with $largest on every engine.
SELECT *,
    ($lacks_predictor) AS lacks_predictor,
    ($lacks_other) AS lacks_other,
    ($predictors_are_finite) AS predictors_are_finite,
    ($response_is_finite) AS response_is_finite,
    CASE WHEN ABS(given_weight) < $largest THEN given_weight END AS weight
FROM $previous;

-- name: screened
SELECT *,
    CASE WHEN response_is_finite THEN $flushed_response END AS response,
    lacks_predictor OR lacks_other AS is_missing,
    NOT lacks_predictor AND COALESCE(predictors_are_finite, FALSE) AS has_predictors,
    COALESCE(predictors_are_finite, FALSE) AND weight IS NOT NULL AND $has_response AS is_finite
FROM $previous;

-- name: admitted
SELECT *,
    is_finite AND NOT is_missing AND COALESCE(weight > 0, FALSE) AS usable
FROM $previous;
