/* The measurements of zf-bench(1), which defines their documents.
 *
 * A measurement returns NULL if it cannot start. One that starts returns a document, in which a
 * row may have failed: see zf_check_rows. */
#ifndef ZF_BENCH_MEASURE_MEASURE_H
#define ZF_BENCH_MEASURE_MEASURE_H

#include "bench/measure/fixture.h"
#include "bench/measure/report.h"

typedef json_t *zf_measurement(zf_fixture *fixture, zf_error *error);
typedef void zf_measurement_printer(FILE *stream, const json_t *document);

zf_measurement zf_measure_link, zf_measure_host, zf_measure_device;

/* These two start processes that open the devices, so the caller must have opened none. Among ranks
 * that mpirun or srun started, only the first gets the collectives' document; the others get NULL,
 * with the status to exit with and an empty message. */
json_t *zf_measure_collectives(zf_fixture_request request, zf_console *console, zf_error *error);
json_t *zf_measure_machine(zf_fixture_request request, zf_console *console, zf_error *error);

zf_measurement_printer zf_print_link, zf_print_host, zf_print_device, zf_print_collectives,
    zf_print_machine;

#endif
