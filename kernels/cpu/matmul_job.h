/* Lets a thread that has finished its part of a product take over rows from a slower one. Cores
 * differ in speed: by design, or because they are shared. */
#ifndef LUATRAIN_KERNELS_CPU_MATMUL_JOB_H
#define LUATRAIN_KERNELS_CPU_MATMUL_JOB_H

#include <omp.h>

#include "kernels/cpu/matmul.h"

/* The rows from `first` to `end` of each block from `block` on. Earlier blocks are finished, and
 * in this one, the rows before `row` are begun. */
typedef struct {
    Product product;
    float *sums; /* where they wait for the next depths, a row for each of a block's */
    int64_t block, blocks, first, row, end;
} Task;

/* A thread's task, where other threads can shorten it. They write only `end`, so the owner reads
 * the rest without the lock. */
typedef struct {
    _Alignas(2 * CACHE_LINE) omp_lock_t lock;
    Task task;
} Job;

/* All of a product, for the thread that owns `scratch`. */
Task KERNEL(matmul_task)(const Product *product, float *scratch);

/* Does a task, or as much of it as is left in `job`, if that is given. */
void KERNEL(matmul_work)(const Task *task, Job *job, float *scratch);

/* Says how far the owner has come, and returns the row at which it is to stop. */
INLINE int64_t job_advance(Job *job, int64_t block, int64_t row, int64_t end) {
    if (!job) return end;
    omp_set_lock(&job->lock);
    job->task.block = block;
    job->task.row = row;
    job->task.end = end = min64(job->task.end, end);
    omp_unset_lock(&job->lock);
    return end;
}

/* Moves up to half of what is left from one job to another, unless it is too little to repay
 * packing b again. */
INLINE bool job_take(Job *from, Job *to) {
    omp_set_lock(&from->lock);
    Task *task = &from->task, taken = *task;
    int64_t blocks = task->blocks - task->block;
    int64_t half = (blocks * (task->end - task->first) - (task->row - task->first)) / blocks / 2;
    int64_t cut = max64(round_up(task->end - half, STRIP_ROWS), task->row);
    bool repays = task->end - cut >= STRIP_ROWS;
    if (repays) task->end = taken.first = taken.row = cut;
    omp_unset_lock(&from->lock);
    if (!repays) return false;
    omp_set_lock(&to->lock);
    to->task = taken;
    omp_unset_lock(&to->lock);
    return true;
}

#endif
