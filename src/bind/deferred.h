/* The latest sum of two matrices, which waits until something needs it. If that is a norm, as after
 * a residual add, one kernel does both. So any model gets that saving, with no change to its code.
 * The sum holds on to its tensors' memory, and runs before its result is read or an input changes.
 */
#ifndef LUATRAIN_BIND_DEFERRED_H
#define LUATRAIN_BIND_DEFERRED_H

#include "bind/handle.h"

/* These take over a launch whose `out` is new, or return false. `row_ids` may be NULL, and so may
 * a or b, for a number. */
bool deferred_add(lua_State *L, const MapArgs *args, const Tensor *a, const Tensor *b,
                  const Tensor *out);
bool deferred_dropout(lua_State *L, const DropoutArgs *args, const Tensor *x,
                      const Tensor *residual, const Tensor *row_ids, const Tensor *out);

/* Runs the sum, if one is waiting. */
void deferred_run(lua_State *L);

/* The same, if it involves this memory. */
void deferred_before_reading(lua_State *L, const Storage *storage);
void deferred_before_changing(lua_State *L, const Storage *storage);

/* Whether x is the whole result of the waiting sum. If so, it gives x's rows. */
bool deferred_makes(const Tensor *x, Matrix *rows);

/* Launches a norm of x, together with the sum if that is still to make x. */
void deferred_launch_norm(lua_State *L, const Tensor *x, NormArgs *args);

#endif
