# What `run` makes of its parts' results: a verdict, ratios to PyTorch, and a summary for people.

def attention_target: 0.7;
def step_target: 1.2;

def words: .name / " ";
def parts($kind): .[] | select(words[0] == $kind);
def both_ways: select(.forward_seconds) | .forward_seconds + .backward_seconds;
def over($seconds): if . and $seconds then . / $seconds else null end;
def own_path: .paths | .fused // .batched;

# Ratios on the stand-ins compare an emulation with a CPU, and so meet or miss nothing.
def judged($target; $counts):
    .target = $target | .met = (if $counts and .ratio then .ratio >= $target else null end);

# To beat a flash kernel that was given padding is not to meet the target.
def attention_ratios($stand_ins):
    [parts("sdpa").timings[]?] as $theirs
    | [parts("attention").timings[]? | . as $ours | (own_path | both_ways) as $seconds
        | [$theirs[] | select([.heads, .workload] == [$ours.heads, $ours.workload]).backends
            | to_entries[] | {key, seconds: (.value | both_ways)}] as $backends
        | ($backends | min_by(.seconds)) as $fastest
        | {heads, workload, $seconds, flops_per_second: (.flops / $seconds),
           ratio: ($backends | map(select(.key | startswith("flash")).seconds) | min | over($seconds)),
           fastest: $fastest.key, ratio_to_fastest: ($fastest.seconds | over($seconds))}
        | judged(attention_target; ($stand_ins | not)
            and (.workload != "ragged" or any($backends[]; .key == "flash_varlen")))];

# To beat a PyTorch that could not compile is not to meet the target.
def step_ratios($stand_ins):
    [parts("torch") | words[1] as $shape | .timings[]? | select(.step_seconds) + {$shape}] as $theirs
    | [parts("train") | select(.step_seconds) | words as [$_, $shape, $workload, $mode]
        | .step_seconds as $seconds
        | ($theirs | map(select([.shape, .workload] == [$shape, $workload])) | min_by(.step_seconds)) as $peer
        | {$shape, $workload, $mode, $seconds, tokens_per_second: (.tokens / $seconds),
           ratio: ($peer.step_seconds | over($seconds))}
        | if $mode == "none" then judged(step_target; ($stand_ins | not) and $peer.compiled) else . end];

# ZenFlow's speed over plain offload's, within the same card and host.
def desktop_ratios:
    [parts("desktop") | select(.step_seconds)] as $runs
    | [$runs[] | words as [$_, $shape, $mode] | .step_seconds as $seconds
        | {$shape, $mode, $seconds, tokens_per_second: (.tokens / $seconds),
           card_bytes: .memory.device_total_bytes.measured, host_bytes: .memory.host_bytes.measured,
           ratio: ([$runs[] | select($mode == "zenflow" and words[1:] == [$shape, "optimizer"])][0]
               .step_seconds | over($seconds))}];

# Each variant's speed over that of the kit as it was packed.
def variant_ratios:
    def geometric_mean: map(select(.) | log) | if length > 0 then add / length | exp else null end;
    (first(parts("variant") | select(words[1] == "0")) // {}) as $packed
    | [parts("variant") | select(.status == "passed" and words[1] != "0")
        | {name, flags,
           attention: [.timings[] | . as $new | own_path as $after
               | ($packed.timings[]? | select([.heads, .workload] == [$new.heads, $new.workload]) | own_path)
               | {heads: $new.heads, workload: $new.workload,
                  forward: (.forward_seconds / $after.forward_seconds),
                  backward: (.backward_seconds / $after.backward_seconds)}],
           operations: ([.kernels, $packed.kernels // []] | transpose | group_by(.[0].name)
               | map({(.[0][0].name): (map(select(.[0].use != "batched") | .[0].seconds as $after
                   | .[1].seconds | over($after)) | geometric_mean)}) | add)}];

def is_timing: words[0] | IN("attention", "desktop", "kernels", "train", "variant");

# Whole steps are the point. If any were asked for, timings of kernels alone do not do.
def has_timing:
    ([parts("train", "desktop")] as $steps | if $steps == [] then map(select(is_timing)) else $steps end)
    | any(.status == "passed");

def findings($stand_ins):
    (any(.status == "passed") and all(.status | IN("passed", "does not fit", "not available"))) as $sound
    | {passed: ($sound and has_timing), $sound, timed: has_timing,
       ratios: {attention: attention_ratios($stand_ins), steps: step_ratios($stand_ins),
                desktop: desktop_ratios, variants: variant_ratios},
       parts: .};

def summary:
    def pad($width): tostring | . + " " * ([$width - length, 1] | max);
    def rounded: if . then . * 100 | round / 100 else "?" end;
    def verdict: {"true": ", target met", "false": ", TARGET MISSED"}[.met | tostring] // "";
    (select(.stand_ins) | "These ran on stand-ins, and say nothing of a GPU's speed."),
    (.ratios.attention[] | "attention \(.heads | pad(10))\(.workload | pad(7))"
        + "\(.flops_per_second / 1e12 | rounded | pad(7))TFLOP/s"
        + if .fastest then ", \(.ratio | rounded)x flash\(verdict); \(.ratio_to_fastest | rounded)x \(.fastest)"
          else "" end),
    (.ratios.steps[] | "step \(.shape) \(.workload | pad(7))\(.mode | pad(8))\(.tokens_per_second | round) tokens/s"
        + if .ratio then ", \(.ratio | rounded)x PyTorch\(verdict)" else "" end),
    (.ratios.desktop[] | "desktop \(.shape) \(.mode | pad(10))\(.tokens_per_second | round) tokens/s"
        + ", \(.card_bytes | over(pow(2; 30)) | rounded) GiB of card"
        + ", \(.host_bytes | over(pow(2; 30)) | rounded) GiB of host"
        + if .ratio then ", \(.ratio | rounded)x plain offload" else "" end),
    (.ratios.variants[] | "\(.name), over the packed kernels' speed: \(.flags)",
        (.attention | group_by(.heads)[] | "  \(.[0].heads | pad(10))"
            + (map("\(.workload): \(.forward | rounded) forward, \(.backward | rounded) backward") | join("; "))),
        ([.operations | to_entries[] | select(.value and (.value - 1 | fabs) > 0.05) | "\(.key) \(.value | rounded)"]
            | select(length > 0) | "  " + join(", "))),
    if .passed then "The kit passed."
    elif .sound then "No part failed, but a report without a timing has not passed."
    else "The kit has not passed." end;
