/* Runs the module on each case from standard input: for every input its shape, the number of its
 * bytes, and those. Answers with the status, and then the error or each output's shape and bytes.
 * Every tensor has an allocation of its own, so that a sanitizer sees any overrun. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#ifdef AS_STREAM
#undef MODEL_INPUT_COUNT
#undef MODEL_OUTPUT_COUNT
#define MODEL_INPUT_COUNT MODEL_STREAM_INPUT_COUNT
#define MODEL_OUTPUT_COUNT MODEL_STREAM_OUTPUT_COUNT
#define model_workspace model_stream
#define model_workspace_create model_stream_create
#define model_workspace_destroy model_stream_destroy
#define model_output_shapes model_stream_output_shapes
#define model_run model_stream_run
#define model_error model_stream_error
#endif

static const int output_ranks[] = {OUTPUT_RANKS}, output_element_bytes[] = {OUTPUT_ELEMENT_BYTES};

static int64_t bytes_of(const model_tensor *output, int number) {
  int64_t bytes = output_element_bytes[number];
  for (int axis = 0; axis < output_ranks[number]; axis++) bytes *= output->shape[axis];
  return bytes;
}

static void answer(const void *data, int64_t bytes) {
  fwrite(&bytes, sizeof bytes, 1, stdout);
  if (bytes) fwrite(data, 1, bytes, stdout);
}

int main(int argc, char **argv) {
  model_module *module;
  model_workspace *workspace;
  if (argc < 2 || model_create(argv[1], 3, &module)) return 2;
  if (model_workspace_create(module, 64 << 20, &workspace)) return 3;
  for (int turn = 0, mark; (mark = getchar()) != EOF; turn++) {
#ifdef AS_STREAM
    if (mark == 'r') model_stream_reset(workspace);
#endif
    model_tensor inputs[MODEL_INPUT_COUNT], outputs[MODEL_OUTPUT_COUNT] = {{0}};
    void *own[MODEL_OUTPUT_COUNT] = {0};
    for (int n = 0; n < MODEL_INPUT_COUNT; n++) {
      int64_t bytes;
      if (!fread(inputs[n].shape, sizeof inputs[n].shape, 1, stdin)) return 4;
      if (!fread(&bytes, sizeof bytes, 1, stdin)) return 4;
      inputs[n].data = bytes ? malloc(bytes) : NULL;
      if (bytes && !fread(inputs[n].data, bytes, 1, stdin)) return 4;
    }
    /* On every other turn, outputs whose shapes are known go to the caller's memory. */
    int64_t status = model_output_shapes(workspace, inputs, outputs);
    for (int n = 0; !status && turn % 2 && n < MODEL_OUTPUT_COUNT; n++) {
      int is_known = 1;
      for (int axis = 0; axis < output_ranks[n]; axis++) is_known &= outputs[n].shape[axis] >= 0;
      if (is_known && bytes_of(&outputs[n], n) < 64 << 20)
        outputs[n].data = own[n] = malloc(bytes_of(&outputs[n], n));
    }
    if (!status) status = model_run(workspace, inputs, outputs);
    answer(&status, sizeof status);
    if (status) answer(model_error(workspace), strlen(model_error(workspace)));
    for (int n = 0; !status && n < MODEL_OUTPUT_COUNT; n++) {
      answer(outputs[n].shape, output_ranks[n] * sizeof(int64_t));
      answer(outputs[n].data, bytes_of(&outputs[n], n));
    }
    for (int n = 0; n < MODEL_INPUT_COUNT; n++) free(inputs[n].data);
    for (int n = 0; n < MODEL_OUTPUT_COUNT; n++) free(own[n]);
  }
  model_workspace_destroy(workspace);
  model_destroy(module);
  return 0;
}
