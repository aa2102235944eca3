# The faults of one result, given $cluster, $trace and $restart. See scripts/check-schedule.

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

# A result without segments has one for each job.
def segments: .id as $id | .segments // [.] | map(.id = $id);

# The times of the options that a segment's placement could be.
def option_seconds($options; $nodes):
    [.placement[] | $nodes[.node] as $node | .gpus[] as $i | $node | card($i)] as $cards |
    (.placement | length) as $spread | [$options[] | select(.gpu == $cards[0] and
        .gpus == ($cards | length) and (.nodes // 1) == $spread and ($cards | unique | length) == 1) |
        .seconds];

def runs_an_option($options; $nodes):
    . as $run | any(option_seconds($options; $nodes)[];
        near(.; $run.end_seconds - $run.start_seconds; $run.end_seconds));

# Each segment does its share of the work, but one after the first only once it has restarted.
def work_faults($options; $nodes):
    map(option_seconds($options; $nodes) | min) as $seconds |
    if any($seconds[]; . == null) then "runs as none of its options" else
        (to_entries | map(.key as $i | .value | .end_seconds - .start_seconds -
            (if $i > 0 then $restart else 0 end) | fmax(.; 0) / $seconds[$i]) | add) as $work |
        select(near($work; 1; length * last.end_seconds / ($seconds | min)) | not) |
        "does \($work) of its work"
    end;

def segment_faults($job):
    segments as $all |
    (select($job.elastic and .segments == null) | "has no segments"),
    (select(($all | length) > 1 and ($job.elastic | not)) | "is restarted, and is not elastic"),
    (select([.start_seconds, .placement, .end_seconds] !=
        [$all[0].start_seconds, $all[0].placement, $all[-1].end_seconds]) |
        "does not agree with its segments"),
    ($all[] | select(.end_seconds < .start_seconds) | "ends before it starts"),
    (range(1; $all | length) | select($all[.].start_seconds < $all[. - 1].end_seconds) |
        "runs twice at once");

# A job that gives a model is held to the memory that the result says it needs.
def job_faults($job; $nodes):
    (select(.start_seconds < $job.arrival_seconds and
        (near(.start_seconds; $job.arrival_seconds; .start_seconds) | not)) |
        "starts before it arrives"),
    segment_faults($job),
    (segments | (.[].placement | placement_faults($nodes)),
        if $job.options == null then
            .[] | (.device.total_bytes // infinite) as $bytes | .placement[] |
            select($bytes > ($nodes[.node].gpu_memory // 1e18)) | "overfills a GPU of \(.node)"
        elif length == 1 then
            .[0] | select(runs_an_option($job.options; $nodes) | not) | "runs as none of its options"
        else
            work_faults($job.options; $nodes)
        end);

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
    ([.jobs[] | segments[]] | overlaps, overfull_hosts($nodes)),
    total_faults("jct"; .jobs | map(.end_seconds - $jobs[.id | tojson].arrival_seconds)),
    total_faults("queue"; .jobs | map(.start_seconds - $jobs[.id | tojson].arrival_seconds))
end | "\($file): \(.)"
