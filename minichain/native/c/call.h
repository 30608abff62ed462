/* The way in from Python. It runs without the GIL, so it only reads from the objects.

   The generated code trusts its shapes. So no array reaches it that is not as expected. */

#include <stdint.h>
#include <stdlib.h>

/* NumPy's PyArrayObject. Every compiled extension relies on these fields, so they cannot move. */
typedef struct {
  char object_header[OBJECT_BYTES - sizeof(void *)];
  intptr_t type;
  void *data;
  int ndim;
  intptr_t *shape, *strides, base, dtype;
} Array;

enum { DONE, CHECK_FAILED, UNEXPECTED_ARRAY, NO_MEMORY };

/* The plan holds: the arena's bytes, the number of arrays, the address of the constants' addresses,
   and the address of the type ndarray. Then, for each array: its dtype's address, its itemsize,
   its number of axes, and the length and the stride of each. */
int call(const intptr_t *plan, const char *tuple) {
  const Array *const *arrays = (const void *)(tuple + TUPLE_BYTES);
  const intptr_t arena_bytes = plan[0], count = plan[1], *expected = plan + 4;
  char *memory = malloc(count * sizeof(void *) + 64 + arena_bytes);
  if (!memory) return NO_MEMORY;
  void **data = (void *)memory;
  bool fits = true;
  for (intptr_t i = 0; fits && i < count; i++, expected += 3 + 2 * expected[2]) {
    const Array *x = arrays[i];
    fits = x->type == plan[3] && x->dtype == expected[0] && x->ndim == expected[2];
    fits = fits && ((uintptr_t)(data[i] = x->data) & (expected[1] - 1)) == 0;
    for (int axis = 0; fits && axis < x->ndim; axis++) {
      intptr_t length = expected[3 + 2 * axis], stride = expected[4 + 2 * axis];
      fits = x->shape[axis] == length && (!stride || x->strides[axis] == stride);
    }
  }
  char *arena = (char *)(((uintptr_t)(data + count) + 63) & ~(uintptr_t)63);
  int status = fits ? run(data, (void *)plan[2], arena) : UNEXPECTED_ARRAY;
  free(memory);
  return status;
}
