-- What fitting and scoring share. The projection has given each row its group's constants, and
--   centred_fit     x'b, for the shifted columns
--   distance        x'(X'WX)^-1 x, as the squared length of R^-T x
--   fit_variance    x'Vx, if the covariance V is a robust one
--   unknown_levels  how many of its factors have a level that its group's fit never saw
--   departure       how far it is from obeying the dependencies among the fitted columns

-- name: placed
SELECT *,
    has_predictors AND cell_id IS NOT NULL AND sigma IS NOT NULL AND $levels_are_known AS is_known,
    $obeys_dependencies AS is_estimable
FROM $previous;

-- name: predicted
SELECT *,
    CASE WHEN is_known AND is_estimable THEN centred_fit END AS known_fit,
    CASE WHEN is_known AND is_estimable THEN distance END AS known_distance
FROM $previous;

-- name: fitted_values
SELECT *,
    response_shift + known_fit AS fitted,
    (response - response_shift) - known_fit AS residual,
    $standard_error AS se_fit,
    sigma * SQRT(1 / NULLIF(ABS(weight), 0) + known_distance) AS se_prediction
FROM $previous;

-- name: intervals
SELECT *,
    fitted - t_mean * se_fit AS ci_low,
    fitted + t_mean * se_fit AS ci_high,
    fitted - t_new * se_prediction AS pi_low,
    fitted + t_new * se_prediction AS pi_high
FROM $previous;
