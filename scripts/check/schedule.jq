# The faults of one result, given $cluster and $trace. See scripts/check-schedule.

def near($a; $b; $scale): ($a - $b | fabs) <= 1e-12 * $scale + 1e-9;

def nodes_by_name:
    [$cluster[0].nodes[] | (.gpus //= (.gpu | length)) |
        if (.count // 1) == 1 then . else range(1; .count + 1) as $i | .name += "-\($i)" end] |
    INDEX(.name);

def card($index): if .gpu | type == "array" then .gpu[$index] else .gpu end;

def placement_faults($nodes):
    (select(length == 0) | "has no GPUs"),
    (select((map(.node) | unique | length) != length) | "lists a node twice"),
    (select(map(.gpus | length) | unique | length > 1 or .[0] == 0) | "has uneven shares"),
    (.[] | $nodes[.node].gpus as $count |
        select(any(.gpus[]; . < 0 or . >= ($count // 0) or . != floor)) |
        "has a GPU that \(.node) lacks");

def runs_an_option($options; $nodes):
    [.placement[] | $nodes[.node] as $node | .gpus[] as $i | $node | card($i)] as $cards |
    . as $run | any($options[]; .gpu == $cards[0] and .gpus == ($cards | length) and
        (.nodes // 1) == ($run.placement | length) and ($cards | unique | length) == 1 and
        near(.seconds; $run.end_seconds - $run.start_seconds; $run.end_seconds));

# A job that gives a model is held to the memory that the result says it needs.
def job_faults($job; $nodes):
    (select(.start_seconds < $job.arrival_seconds and
        (near(.start_seconds; $job.arrival_seconds; .start_seconds) | not)) |
        "starts before it arrives"),
    (select(.end_seconds < .start_seconds) | "ends before it starts"),
    (.placement | placement_faults($nodes)),
    if $job.options then
        select(runs_an_option($job.options; $nodes) | not) | "runs as none of its options"
    else
        (.device.total_bytes // infinite) as $bytes | .placement[] |
        select($bytes > ($nodes[.node].gpu_memory // 1e18)) | "overfills a GPU of \(.node)"
    end;

def overlaps:
    [.[] | . as $run | .placement[] | .node as $node | .gpus[] |
        [$node, ., $run.start_seconds, $run.end_seconds, $run.id]] | sort as $uses |
    range(1; $uses | length) as $i | $uses[$i - 1] as $before | $uses[$i] |
    select(.[2] < $before[3] and .[:2] == $before[:2]) |
    "jobs \($before[4]) and \(.[4]) share GPU \(.[1]) of \(.[0])";

def overfull_hosts($nodes):
    [.[] | select(.host) | . as $run | .placement[] |
        ((.gpus | length) * $run.host.total_bytes) as $bytes |
        [.node, $run.start_seconds, $bytes], [.node, $run.end_seconds, -$bytes]] |
    group_by(.[0])[] | .[0][0] as $node |
    select(([foreach sort[] as $change (0; . + $change[2])] | max) >
        ($nodes[$node].host_memory // infinite)) |
    "the host memory of \($node) is overfilled";

def total_faults($name; $values):
    ($values | sort) as $sorted | ($sorted | length) as $n | (.jobs | map(.end_seconds) | max) as $last |
    . as $result | {mean: ($sorted | add / $n), p99: $sorted[($n * 99 / 100 | ceil) - 1]} |
    to_entries[] | "\(.key)_\($name)_seconds" as $field |
    select(near(.value; $result[$field] // -1; $last) | not) | "\($field) should be \(.value)";

nodes_by_name as $nodes | ($trace | INDEX(.id | tojson)) as $jobs | input_filename as $file |
if (.jobs | map(.id) | sort) != ($trace | map(.id) | sort) then
    "the jobs are not those of the trace"
else
    (.jobs[] | "job \(.id) " + job_faults($jobs[.id | tojson]; $nodes)),
    (.jobs | overlaps, overfull_hosts($nodes)),
    total_faults("jct"; .jobs | map(.end_seconds - $jobs[.id | tojson].arrival_seconds)),
    total_faults("queue"; .jobs | map(.start_seconds - $jobs[.id | tojson].arrival_seconds))
end | "\($file): \(.)"
