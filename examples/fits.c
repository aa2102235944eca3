/* Asks libzf whether Llama 2 7B can be fine-tuned on an RTX 4090, or what else the argument asks.
 * See libzf(3).
 *
 *     cc fits.c $(pkg-config --cflags --libs zf) -o fits
 */
#include <stdio.h>
#include <stdlib.h>

#include <zf.h>

int main(int argc, char **argv) {
    const char *usual = "{\"job\": {\"model\": \"llama-2-7b\", \"seq_len\": 512},"
                        " \"fits\": \"RTX 4090\", \"fits_host\": \"128GiB\"}";
    char *reply;
    int status = zf_predict(argc > 1 ? argv[1] : usual, &reply);
    fputs(reply, stdout);
    free(reply);
    return fflush(stdout) == 0 && !ferror(stdout) ? status : EXIT_FAILURE;
}
