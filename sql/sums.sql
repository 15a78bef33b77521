-- The aggregations of a pass.

-- name: chunk_moments
-- X'WX and X'Wy for one chunk. $sums is SUM(m1 * m2) and so on, for all pairs of columns. The chunks are
-- added in order, so the result does not depend on which thread ran which.
SELECT $keys $sums
FROM $rows
$grouping;

-- name: moments
-- The same over a warehouse's table. Rows outside the fit are 0 in the factors, and count in the tallies.
SELECT chunk, group_id, cell_id, $sums
FROM (SELECT $chunk AS chunk, group_id, cell_id, $factors FROM $rows $fence) AS factors
WHERE group_id IS NOT NULL
GROUP BY chunk, group_id, cell_id;

-- name: totals
SELECT slot, $sums
FROM (SELECT *, $key AS slot FROM $rows WHERE $condition) AS keyed
WHERE slot IS NOT NULL
GROUP BY slot;

-- name: keyed
SELECT $keys, $sums
FROM $rows
WHERE $condition
GROUP BY $keys;

-- name: cluster_scores
-- In order, so that a million clusters can be read a batch at a time.
SELECT group_id, $cluster AS cluster_key, cell_id, $sums
FROM $rows
ORDER BY group_id, cluster_key, cell_id;
