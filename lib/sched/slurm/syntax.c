#include "sched/slurm/syntax.h"

#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/bounds.h"
#include "base/integers.h"
#include "base/units.h"

enum { MOST_HOSTS = 1 << 17, DEEPEST_CONSTRAINT = 8 };
#define DIGITS "0123456789"

/* Takes the first match: free text, such as a drained node's reason, comes last in a line. */
char *zf_slurm_field(const char *line, const char *key) {
    size_t length = strlen(key);
    for (const char *at = line; (at = strstr(at, key)); at++)
        if ((at == line || at[-1] == ' ') && at[length] == '=')
            return zf_format("%.*s", (int)strcspn(at + length + 1, " "), at + length + 1);
    return zf_copy_text("");
}

int64_t zf_slurm_number(const char *line, const char *key) {
    char *text = zf_slurm_field(line, key);
    int64_t number = strtoll(text, NULL, 10);
    free(text);
    return zf_max(0, zf_min(number, INT32_MAX));
}

bool zf_slurm_lists(const char *line, const char *key, const char *item) {
    char *list = zf_slurm_field(line, key);
    bool lists = zf_is_listed(item, list, ',');
    free(list);
    return lists;
}

bool zf_slurm_matches(const char *text, const char *const *patterns, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], text, 0) == 0)
            return true;
    return false;
}

double zf_slurm_seconds_until(const char *text) {
    return (double)strtoll(text, NULL, 10) - (double)time(NULL);
}

/* Reads up to a closing bracket or the end. As in Slurm, & and | bind alike, from the left. */
static bool meets_terms(const char *features, const char **text, int depth) {
    bool meets = true;
    for (char joint = '&';; joint = *(*text)++) {
        bool is_negated = **text == '!', has;
        *text += is_negated;
        if (**text && strchr("([", **text) && depth < DEEPEST_CONSTRAINT) {
            ++*text;
            has = meets_terms(features, text, depth + 1);
        } else {
            char *name = zf_format("%.*s", (int)strcspn(*text, "&,|)]"), *text);
            has = zf_is_listed(name, features, ',');
            *text += strlen(name);
            free(name);
        }
        meets = joint == '|' ? meets || has != is_negated : meets && has != is_negated;
        if (!**text || !strchr("&,|", **text))
            break;
    }
    *text += **text != '\0';
    return meets;
}

bool zf_slurm_meets(const char *features, const char *constraint) {
    return strchr(constraint, '*') || meets_terms(features, &constraint, 0);
}

double zf_slurm_seconds(const char *text) {
    char *clock = zf_format("%s%s", strchr(text, ':') == strrchr(text, ':') ? "0:" : "", text);
    double seconds;
    zf_error ignored;
    bool is_time = zf_parse_seconds(clock, &seconds, &ignored);
    free(clock);
    return is_time ? seconds : INFINITY;
}

/* Reads "7" or "01-03", and gives what follows it and its comma; or NULL at anything else. */
static const char *read_range(const char *text, long *first, long *last) {
    if (!isdigit((unsigned char)*text))
        return NULL;
    char *end;
    *first = *last = strtol(text, &end, 10);
    if (*end == '-')
        *last = strtol(end + 1, &end, 10);
    *last = zf_min(*last, INT32_MAX);
    return end + (*end == ',');
}

/* `tries` bounds the work, and also counts expansions that give no name, as with [2-1]. */
static void expand(const char *pattern, json_t *hosts, int64_t *tries) {
    const char *open = strchr(pattern, '['), *close = open ? strchr(open, ']') : NULL;
    if (!close) {
        zf_add_text(hosts, pattern);
        return;
    }
    if (strlen(close) + (size_t)(open - pattern) > ZF_LONGEST_NAME)
        return;
    long first, last;
    for (const char *range = open + 1, *next; (next = read_range(range, &first, &last));
         range = next) {
        for (long i = first; i <= last && ++*tries <= MOST_HOSTS; i++) {
            char *name = zf_format("%.*s%0*ld%s", (int)(open - pattern), pattern,
                                   (int)zf_min((int64_t)strspn(range, DIGITS), ZF_LONGEST_NAME), i,
                                   close + 1);
            expand(name, hosts, tries);
            free(name);
        }
    }
}

/* The length of a list's first item, whose brackets may hold commas of their own. */
static size_t item_length(const char *list) {
    size_t length = 0;
    for (int depth = 0; list[length] && (depth > 0 || list[length] != ','); length++)
        depth += (strchr("([", list[length]) != NULL) - (strchr(")]", list[length]) != NULL);
    return length;
}

json_t *zf_slurm_hosts(const char *list) {
    json_t *hosts = json_array();
    for (int64_t tries = 0; *list; list += *list == ',') {
        char *pattern = zf_format("%.*s", (int)item_length(list), list);
        expand(pattern, hosts, &tries);
        list += strlen(pattern);
        free(pattern);
    }
    return hosts;
}

json_t *zf_slurm_host_set(const char *list) {
    json_t *hosts = zf_slurm_hosts(list), *set = json_object();
    ZF_FOR_EACH_TEXT (host, hosts)
        json_object_set_new(set, host, json_true());
    json_decref(hosts);
    return set;
}

/* "IDX:0-3,5" names devices. For shards, later versions write each device's use: "2/4,0/4". */
static zf_set devices_in_use(const char *remark) {
    zf_set devices = 0;
    long first, last;
    if (zf_starts_with(remark, "IDX:")) {
        for (remark += strlen("IDX:"); (remark = read_range(remark, &first, &last));)
            for (long i = first; i <= last && i < ZF_SET_SIZE; i++)
                devices |= zf_set_of(i);
    } else if (remark[strspn(remark, DIGITS)] == '/') {
        for (int64_t i = 0; remark && i < ZF_SET_SIZE; i++, remark = strchr(remark + 1, ','))
            if (strtol(remark + (i > 0), NULL, 10) > 0)
                devices |= zf_set_of(i);
    }
    return devices;
}

/* A count may end in a binary multiple, as in 141G. */
static bool read_count(const char *word, int64_t *count) {
    static const char multiples[] = "KMGTP";
    const char *end = word + strspn(word, DIGITS);
    const char *multiple = *end && !end[1] ? strchr(multiples, *end) : NULL;
    if (end == word || (*end && !multiple))
        return false;
    int shift = multiple ? 10 * (int)(multiple - multiples + 1) : 0;
    *count = zf_multiply(strtoll(word, NULL, 10), (int64_t)1 << shift);
    return true;
}

/* NAME[:TYPE][:no_consume][:COUNT][(REMARK)], which a job's request starts with "gres:" or "gres/"
 * and may end with "=COUNT". */
static bool read_item(char *text, zf_gres *item) {
    *item = (zf_gres){.count = 1};
    char *remark = zf_ends_with(text, ")") ? strrchr(text, '(') : NULL;
    if (remark && remark > text && remark[-1] != ':') {
        item->devices = devices_in_use(remark + 1);
        *remark = '\0';
    }
    if (zf_starts_with(text, "gres:") || zf_starts_with(text, "gres/"))
        text += strlen("gres:");
    snprintf(item->name, sizeof item->name, "%s", strsep(&text, ":="));
    while (text) {
        const char *word = strsep(&text, ":=");
        if ((!text && read_count(word, &item->count)) || zf_is_one_of(word, "(null)|no_consume"))
            continue;
        if (*item->type || strpbrk(word, "()") || strlen(word) >= sizeof item->type)
            return false;
        snprintf(item->type, sizeof item->type, "%s", word);
    }
    return *item->name != '\0';
}

bool zf_gres_parse(const char *text, zf_gres_list *list, zf_error *error) {
    list->count = 0;
    if (zf_is_one_of(text, "(null)|N/A"))
        return true;
    for (const char *rest = text; *rest; rest += *rest == ',') {
        if (list->count == ZF_MOST_GRES)
            return zf_fail(error, ZF_FAILED,
                           "cannot read the GRES: the list is " ZF_OVER_LIMIT("%d items"),
                           ZF_MOST_GRES);
        char *item = zf_format("%.*s", (int)item_length(rest), rest);
        rest += strlen(item);
        bool read = read_item(item, &list->items[list->count++]);
        free(item);
        if (!read)
            return zf_fail(error, ZF_FAILED, "cannot read the GRES \"%s\"", text);
    }
    return true;
}
