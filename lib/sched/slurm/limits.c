#include "sched/slurm/limits.h"

#include <math.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "sched/slurm/command.h"
#include "sched/slurm/syntax.h"

/* Reading the accounting database */

#define SHARED_FIELDS "MaxWall,MaxTRESPerJob,MaxTRESPerNode,MaxTRESMins,GrpTRES"
static const char QOS_FIELDS[] =
    "Name,Flags,MaxTRESPerUser,MaxTRESPerAccount,MinTRESPerJob," SHARED_FIELDS;
static const char ASSOCIATION_FIELDS[] =
    "Account,User,ParentName,Partition,DefaultQOS,QOS," SHARED_FIELDS;

enum { DEEPEST_ACCOUNT = 64 }; /* ends a walk up parents that form a circle */

static json_t *read_row(const char *fields, char *line) {
    json_t *row = json_object();
    char *names = zf_copy_text(fields);
    for (char *rest = names; rest && line;) {
        const char *name = strsep(&rest, ",");
        zf_set_text(row, name, strsep(&line, "|"));
    }
    free(names);
    return row;
}

/* An array of rows, or NULL. The conditions may be NULL, from the last. */
static json_t *show(const char *entity, const char *fields, const char *condition,
                    const char *another, zf_error *error) {
    char *format = zf_format("format=%s", fields);
    const char *words[] = {"sacctmgr", "--noheader", "--parsable2", "show", entity,
                           format,     condition,    another,       NULL};
    zf_program_output result;
    json_t *rows = zf_slurm_ask(words, "", &result, error) ? json_array() : NULL;
    for (char *rest = result.output; rows && rest && *rest;)
        json_array_append_new(rows, read_row(fields, strsep(&rest, "\n")));
    zf_program_output_free(&result);
    free(format);
    return rows;
}

static bool read_default_account(zf_accounting *self, const char *cluster, const char *user,
                                 zf_error *error) {
    char *name = zf_format("name=%s", user);
    json_t *rows = show("user", "DefaultAccount", name, cluster, error);
    self->account = zf_copy_text(zf_text_at(json_array_get(rows, 0), "DefaultAccount"));
    free(name);
    json_decref(rows);
    return rows != NULL;
}

/* The name "", with its quotes, asks for the accounts' own associations. */
static bool read_associations(zf_accounting *self, const char *cluster, const char *user,
                              zf_error *error) {
    char *users = zf_format("user=%s", user);
    json_t *rows = show("associations", ASSOCIATION_FIELDS, cluster, users, error);
    ZF_FOR_EACH_ITEM (row, rows) {
        if (!*zf_text_at(row, "User"))
            json_object_set(self->accounts, zf_text_at(row, "Account"), row);
        else if (strcasecmp(zf_text_at(row, "Account"), self->account) == 0)
            json_object_set(self->associations, zf_text_at(row, "Partition"), row);
    }
    free(users);
    json_decref(rows);
    return rows != NULL;
}

static bool read_qos(zf_accounting *self, zf_error *error) {
    json_t *rows = show("qos", QOS_FIELDS, NULL, NULL, error);
    ZF_FOR_EACH_ITEM (row, rows)
        json_object_set(self->qos_by_name, zf_text_at(row, "Name"), row);
    json_decref(rows);
    return rows != NULL;
}

bool zf_accounting_read(const char *cluster, const char *account, const char *qos,
                        zf_accounting *accounting, zf_error *error) {
    *accounting = (zf_accounting){zf_copy_text(account), zf_copy_text(qos), json_object(),
                                  json_object(), json_object()};
    const struct passwd *user = getpwuid(getuid());
    if (!user)
        return zf_fail(error, ZF_FAILED, "user %u has no name", getuid());
    char *condition = zf_format("cluster=%s", cluster);
    bool read = (account || read_default_account(accounting, condition, user->pw_name, error)) &&
                read_associations(accounting, condition, user->pw_name, error) &&
                read_associations(accounting, condition, "\"\"", error) &&
                read_qos(accounting, error);
    free(condition);
    return read;
}

void zf_accounting_free(zf_accounting *accounting) {
    free(accounting->account);
    free(accounting->qos);
    json_decref(accounting->qos_by_name);
    json_decref(accounting->accounts);
    json_decref(accounting->associations);
    *accounting = (zf_accounting){0};
}

/* The job's association and QOS in a partition */

static const json_t *association_in(const zf_accounting *self, const char *partition_line) {
    char *name = zf_slurm_field(partition_line, "PartitionName");
    const json_t *own = json_object_get(self->associations, name);
    free(name);
    return own ? own : json_object_get(self->associations, "");
}

static const char *qos_of(const zf_accounting *self, const json_t *association) {
    const char *usual = zf_text_at(association, "DefaultQOS");
    const char *allowed = zf_text_at(association, "QOS");
    if (self->qos || *usual)
        return self->qos ? self->qos : usual;
    return *allowed && !strchr(allowed, ',') ? allowed : "normal";
}

/* The account above an association, or NULL. */
static const json_t *parent_of(const zf_accounting *self, const json_t *association) {
    const char *key = *zf_text_at(association, "User") ? "Account" : "ParentName";
    return json_object_get(self->accounts, zf_text_at(association, key));
}

/* Slurm heeds the list of those that it denies only where it allows all. */
static bool passes(const char *line, const char *allowed_key, const char *denied_key,
                   const json_t *names) {
    char *allowed = zf_slurm_field(line, allowed_key), *denied = zf_slurm_field(line, denied_key);
    bool is_open = !*allowed || strcmp(allowed, "ALL") == 0;
    bool does_pass = is_open && !zf_is_listed(zf_string_in(names, 0), denied, ',');
    ZF_FOR_EACH_TEXT (name, names)
        does_pass |= !is_open && zf_is_listed(name, allowed, ',');
    free(allowed);
    free(denied);
    return does_pass;
}

/* From Slurm 23.02, to allow an account is to allow those below it. */
bool zf_accounting_admits(const zf_accounting *accounting, const char *partition_line) {
    const json_t *own = association_in(accounting, partition_line);
    if (!own || !parent_of(accounting, own))
        return true;
    json_t *accounts = json_array(), *qos = json_array();
    zf_add_text(qos, qos_of(accounting, own));
    for (const json_t *at = own; at && json_array_size(accounts) < DEEPEST_ACCOUNT;
         at = parent_of(accounting, at))
        zf_add_text(accounts, zf_text_at(at, "Account"));
    bool admits = zf_json_length(qos) == 0 ||
                  (passes(partition_line, "AllowAccounts", "DenyAccounts", accounts) &&
                   passes(partition_line, "AllowQos", "DenyQos", qos));
    json_decref(accounts);
    json_decref(qos);
    return admits;
}

/* Combining the limits */

static double amount_or(const json_t *amounts, const char *resource, double otherwise) {
    const json_t *amount = json_object_get(amounts, resource);
    return amount ? json_number_value(amount) : otherwise;
}

static void lower(json_t *amounts, const char *resource, double amount) {
    if (amount < amount_or(amounts, resource, INFINITY))
        zf_set_number(amounts, resource, amount);
}

/* Adds the items of "cpu=8,mem=100G,gres/gpu=2", but for those that `settled` has. */
static void add_amounts(json_t *amounts, const char *list, const json_t *settled) {
    char *items = zf_copy_text(list);
    for (char *rest = items; rest;) {
        char *value = strsep(&rest, ",");
        const char *resource = strsep(&value, "=");
        int64_t amount;
        zf_error ignored;
        if (value && !json_object_get(settled, resource) &&
            zf_parse_bytes(value, &amount, &ignored))
            lower(amounts, resource, (double)amount);
    }
    free(items);
}

enum { QOS_LAYERS = 2 };

/* The rows that hold limits, in order of precedence. Any may be NULL. */
typedef struct {
    const zf_accounting *accounting;
    const json_t *qos[QOS_LAYERS], *association;
} layers;

/* For each resource, the first QOS that sets a field overrides all else. Otherwise an association
 * shows the limits that it inherits, but for its parents' limits on their whole groups. */
static void add_field(json_t *limits, const layers *from, const char *field) {
    json_t *settled = json_object(), *inherited = json_object();
    for (int i = 0; i < QOS_LAYERS; i++)
        add_amounts(settled, zf_text_at(from->qos[i], field), settled);
    int depth = zf_starts_with(field, "Grp") ? DEEPEST_ACCOUNT : 1;
    for (const json_t *at = from->association; at && depth-- > 0;
         at = parent_of(from->accounting, at))
        add_amounts(inherited, zf_text_at(at, field), settled);
    json_object_update_new(settled, inherited);
    ZF_FOR_EACH_MEMBER (resource, amount, settled)
        lower(limits, resource, json_number_value(amount));
    json_decref(settled);
}

static double longest_seconds(const layers *from) {
    const json_t *rows[] = {from->qos[0], from->qos[1], from->association};
    for (int64_t i = 0; i < ZF_COUNT(rows); i++)
        if (*zf_text_at(rows[i], "MaxWall"))
            return zf_slurm_seconds(zf_text_at(rows[i], "MaxWall"));
    return INFINITY;
}

static void add_accounting(zf_slurm_limits *limits, const zf_accounting *accounting,
                           const char *partition_line) {
    layers from = {accounting, .association = association_in(accounting, partition_line)};
    char *name = zf_slurm_field(partition_line, "QoS");
    const json_t *own =
        json_object_get(accounting->qos_by_name, qos_of(accounting, from.association));
    bool overrides = zf_is_listed("OverPartQOS", zf_text_at(own, "Flags"), ',');
    from.qos[!overrides] = own;
    from.qos[overrides] = json_object_get(accounting->qos_by_name, name);
    free(name);
    const struct {
        const char *field;
        json_t *limits;
    } rows[] = {{"MaxTRESPerJob", limits->a_job},     {"MaxTRESPerUser", limits->a_job},
                {"MaxTRESPerAccount", limits->a_job}, {"GrpTRES", limits->a_job},
                {"MaxTRESPerNode", limits->a_node},   {"MinTRESPerJob", limits->least_a_job},
                {"MaxTRESMins", limits->minutes}};
    for (int64_t i = 0; i < ZF_COUNT(rows); i++)
        add_field(rows[i].limits, &from, rows[i].field);
    limits->seconds = fmin(limits->seconds, longest_seconds(&from));
}

static double number_or_infinity(const char *line, const char *key, double unit) {
    int64_t number = zf_slurm_number(line, key);
    return number > 0 ? (double)number * unit : INFINITY;
}

zf_slurm_limits zf_slurm_limits_of(const char *partition_line, const char *config_line,
                                   const zf_accounting *accounting) {
    /* A partition's limit on memory, of either kind, replaces the site's. */
    bool has_own = zf_slurm_number(partition_line, "MaxMemPerNode") > 0 ||
                   zf_slurm_number(partition_line, "MaxMemPerCPU") > 0;
    const char *memory_line = has_own ? partition_line : config_line;
    char *longest = zf_slurm_field(partition_line, "MaxTime");
    zf_slurm_limits limits = {json_object(),
                              json_object(),
                              json_object(),
                              json_object(),
                              zf_slurm_seconds(longest),
                              number_or_infinity(memory_line, "MaxMemPerCPU", 0x1p20)};
    free(longest);
    lower(limits.a_node, "mem", number_or_infinity(memory_line, "MaxMemPerNode", 0x1p20));
    lower(limits.a_node, "cpu", number_or_infinity(partition_line, "MaxCPUsPerNode", 1));
    if (zf_slurm_lists(config_line, "AccountingStorageEnforce", "limits"))
        add_accounting(&limits, accounting, partition_line);
    return limits;
}

void zf_slurm_limits_free(zf_slurm_limits *limits) {
    json_decref(limits->a_node);
    json_decref(limits->a_job);
    json_decref(limits->least_a_job);
    json_decref(limits->minutes);
}

double zf_slurm_most(const zf_slurm_limits *limits, const char *resource, int64_t nodes) {
    return fmin(amount_or(limits->a_node, resource, INFINITY),
                amount_or(limits->a_job, resource, INFINITY) / (double)nodes);
}

bool zf_slurm_allows(const zf_slurm_limits *limits, const char *resource, int64_t amount,
                     int64_t nodes, double *seconds, zf_error *error) {
    double all = (double)amount * (double)nodes;
    bool is_over = (double)amount > zf_slurm_most(limits, resource, nodes);
    if (is_over || all < amount_or(limits->least_a_job, resource, 0))
        return zf_fail(error, ZF_NO_FIT, "the job's %s is %s than its limits allow", resource,
                       is_over ? "more" : "less");
    /* Slurm counts memory-minutes in MiB, and sacctmgr shows them as a size. */
    *seconds = fmin(*seconds, 60 * floor(amount_or(limits->minutes, resource, INFINITY) / all));
    return true;
}
