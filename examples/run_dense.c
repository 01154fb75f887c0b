/* Runs a compiled dense layer from C, with no Python. examples/README.md has the commands. */
#include <stdio.h>
#include <stdlib.h>

#include "dense.h"

static int fail(const char *call, int status) {
  fprintf(stderr, "%s failed with status %d; dense.h lists what they mean\n", call, status);
  return 1;
}

int main(int argc, char **argv) {
  dense_module *module;
  int status = dense_create(argc > 1 ? argv[1] : NULL, DENSE_THREADS, &module);
  if (status != DENSE_OK) return fail("dense_create", status);

  /* The caller owns all memory. The workspace's size is a multiple of its alignment. */
  void *workspace = aligned_alloc(DENSE_ALIGNMENT, dense_workspace_bytes(module));
  float *x = malloc(DENSE_INPUT_0_BYTES), *out = malloc(DENSE_OUTPUT_0_BYTES);
  if (!x || !out) return fail("malloc", DENSE_NO_MEMORY);
  for (size_t i = 0; i < DENSE_INPUT_0_BYTES / sizeof *x; i++) x[i] = (float)(i % 7) - 3;

  const void *inputs[DENSE_INPUT_COUNT] = {x};
  void *outputs[DENSE_OUTPUT_COUNT] = {out};
  status = dense_run(module, inputs, outputs, workspace);
  if (status != DENSE_OK) return fail("dense_run", status);
  for (size_t i = 0; i < DENSE_OUTPUT_0_BYTES / sizeof *out; i++) printf("%.7g\n", out[i]);

  free(out);
  free(x);
  free(workspace);
  dense_destroy(module);
  return 0;
}
