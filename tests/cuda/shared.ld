/* Gathers the static variables of the .cu files, which are their __shared__ arrays, so that they
 * can be poisoned before each block. A section attribute would not do: GCC ignores it in templates,
 * and AddressSanitizer does not guard a variable that has one. */
SECTIONS {
    .line_counts : { *.emulated.o(.bss.__gcov*) } /* are no shared memory */
    .shared_memory : ALIGN(64) {
        standin_shared_start = .;
        *.emulated.o(.bss .bss.*)
        . = ALIGN(64);
        standin_shared_end = .;
    }
} INSERT AFTER .data;
