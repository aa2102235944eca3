# The arithmetic of scripts/make-trace. It reads a job to a line, in order of arrival:
#
#   source=philly or llm   ARRIVAL SECONDS GPUS
#   source=measured        ARRIVAL, then GPU GPUS SECONDS for each option
#
#   jobs        how many to draw (default: all)
#   longest     leave out jobs of more seconds
#   bursty      keep a stretch of the real arrivals, rescaled; otherwise they are Poisson's
#   spread      each job's speed on each type is off the type's own by up to this factor
#   too_large   the share of jobs that do not fit the last type
#   counts      multiples of the GPUs asked for that a job can also use, at 70 to 95% a doubling
#   capacity    the cluster's summed speed, where `types` does not give it
#   span        the seconds over which jobs arrive, in place of `load`

# Park and Miller's generator, which unlike rand() is the same in every awk.
function uniform() {
    state = state * 48271 % 2147483647
    return state / 2147483647
}

function option(gpu, gpus, seconds) {
    return sprintf("{\"gpu\": \"%s\", \"gpus\": %d, \"seconds\": %.3f}", gpu, gpus, seconds)
}

# Philly's time is taken to be on a GPU of speed 1, and a job of more GPUs than a node has
# to have that many.
function philly_job(field,    asked, fitting, doubling, t, c, own, gpus, options) {
    asked = field[3] > widest ? widest : field[3]
    fitting = type_count - (uniform() < too_large)
    doubling = 2 * (0.7 + 0.25 * uniform())
    for (t = 1; t <= fitting; t++)
        own[t] = speed[t] * spread ^ (2 * uniform() - 1)
    for (c = 1; c in multiple; c++) {
        gpus = asked * multiple[c]
        for (t = 1; t <= fitting; t++)
            if (gpus == int(gpus) && gpus <= width[t])
                options = options ", " option(name[t], gpus,
                    field[2] / own[t] / doubling ^ (log(multiple[c]) / log(2)))
    }
    work += asked * field[2] / capacity
    return "\"options\": [" substr(options, 3) "]"
}

# Its work is the time that the whole cluster would need, at the count that it asked for.
function measured_job(field,    i, rate, options) {
    for (i = 2; i in field; i += 3) {
        options = options ", " option(field[i], field[i + 1], field[i + 2])
        if (field[i + 1] == field[3])
            rate += gpus_of[field[i]] / field[3] / field[i + 2]
    }
    work += 1 / rate
    return "\"options\": [" substr(options, 3) "]"
}

# Philly's time, to the nearest power of 4, sets the length of the run.
function llm_job(field,    steps) {
    steps = 4 ^ int(log(field[2] + 1) / log(4) + 0.5)
    return sprintf("\"job\": {%s, \"seq_len\": 1024, \"global_batch\": 16, \"steps\": %d}",
        model[1 + int(uniform() * model_count)], steps)
}

function add_model(shape, engine) {
    model[++model_count] = sprintf("\"model\": \"%s\", \"engine\": \"%s\"", shape, engine)
}

function read_types(    t, all, field, speeds) {
    type_count = split(types, all, " ")
    for (t = 1; t <= type_count; t++) {
        split(all[t], field, ":")
        name[t] = field[1]
        width[t] = field[4]
        widest = width[t] > widest ? width[t] : widest
        speed[t] = field[5]
        gpus_of[name[t]] = field[3] * field[4]
        speeds += gpus_of[name[t]] * speed[t]
    }
    capacity = capacity ? capacity : speeds
}

# Every fourth job of a stretch, or else a shuffle.
function draw(    i, other, kept, stride, first) {
    stride = 4 * jobs <= count ? 4 : 1
    first = int(uniform() * (count - stride * jobs))
    for (i = 1; i <= jobs; i++) {
        other = bursty ? first + stride * i : i + int(uniform() * (count - i + 1))
        kept = line[other]
        line[other] = line[i]
        line[i] = kept
    }
}

!longest || $2 <= longest + 0 { line[++count] = $0 }

END {
    for (state = 1 + seed * 7919 % 2147483646; i < 10; i++)
        uniform()
    read_types()
    split(counts ? counts : 1, multiple, " ")
    spread = spread ? spread : 1
    jobs = jobs ? jobs : count
    add_model("gpt2-355m", "pytorch")
    add_model("gpt2-1.5b", "deepspeed")
    add_model("qwen2.5-1.5b", "fsdp")
    add_model("llama-3.2-3b", "fsdp2")
    add_model("llama-2-7b", "zf")
    add_model("llama-3-8b", "deepspeed")
    draw()
    for (i = 1; i <= jobs; i++) {
        split(line[i], field, " ")
        arrival[i] = bursty ? field[1] : arrival[i - 1] - log(uniform())
        text[i] = source == "philly" ? philly_job(field) : \
            source == "llm" ? llm_job(field) : measured_job(field)
    }
    scale = (span ? span : work / load) / (arrival[jobs] - arrival[1])
    for (i = 1; i <= jobs; i++)
        printf "{\"id\": %d, \"arrival_seconds\": %.3f, %s}\n", i,
            (arrival[i] - arrival[1]) * scale, text[i]
}
