# Events as zf-train writes them, with times that are chosen.

# start [JOB]
start() {
    echo "{\"schema\": \"zf.events/1\", \"event\": \"start\", \"job\": ${1:-null}}"
}

# step NUMBER SECONDS DOWNLOAD HOST_UPDATE UPLOAD [MORE_FIELDS]
step() {
    jq -nc "{event: \"step\", step: $1, seconds: $2, stall_seconds: ($3 + $4 + $5),
        stalls: {download_seconds: $3, host_update_seconds: $4, upload_seconds: $5}, ${6:-}}"
}

end() {
    echo '{"event": "end"}'
}

# Stalls for 1 of its 4 seconds.
whole_run() {
    start '{"offload": "optimizer", "name": "café"}'
    step 1 1 0.125 0.5 0.125
    echo '{"event": "eval", "step": 1, "seconds": 100}'
    step 2 3 0 0.25 0
    end
}

# waiting CAUSE SECONDS [MORE_FIELDS]: a step of one second.
waiting() {
    jq -nc "{event: \"step\", seconds: 1, stall_seconds: $2, stalls: {$1_seconds: $2}, ${3:-}}"
}

# checkpoint SECONDS
checkpoint() {
    echo "{\"event\": \"checkpoint\", \"seconds\": $1}"
}
