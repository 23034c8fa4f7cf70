// SPDX-License-Identifier: Apache-2.0
/*
 * What the built-in stages do for each frame. A frame's pixels push all code out of the
 * caches, so what counts is how little of it runs: one call of numpy costs more than these.
 */
#include "frames.h"

#include <math.h>

#include "preproc/frame.h"

/* How far a dequantised probability may exceed 1. */
#define ROUNDING 0.02

PyObject *stage_preprocess(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
	const void *planes[NEAT_PLANES_MAX] = { NULL };
	void *job, *out;
	int result;

	if (count != 4 || !PyTuple_Check(args[1]) || PyTuple_GET_SIZE(args[1]) > NEAT_PLANES_MAX)
		return PyErr_Format(PyExc_TypeError, "give a job, its planes, out and pads");
	job = PyLong_AsVoidPtr(args[0]);
	for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args[1]); i++)
		planes[i] = PyLong_AsVoidPtr(PyTuple_GET_ITEM(args[1], i));
	out = PyLong_AsVoidPtr(args[2]);
	if (PyErr_Occurred())
		return NULL;

	PyThreadState *state = PyEval_SaveThread();

	result = frame_run(job, planes, out, args[3] != Py_False);
	PyEval_RestoreThread(state);
	return result ? raise_result(result) : Py_NewRef(Py_None);
}

struct scores {
	const char *first;
	Py_ssize_t count, stride;
	bool doubles;
};

struct entry {
	double score;
	Py_ssize_t index;
};

static double score_at(const struct scores *scores, Py_ssize_t index)
{
	const char *at = scores->first + index * scores->stride;
	double wide;
	float narrow;

	if (scores->doubles)
		return *(double *)memcpy(&wide, at, sizeof(wide));
	return *(float *)memcpy(&narrow, at, sizeof(narrow));
}

static int best_first(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;

	if (a->score != b->score)
		return a->score > b->score ? -1 : 1;
	return a->index < b->index ? -1 : 1;
}

/* @best has room for twice @top. False: there is a NaN. */
static bool select_best(const struct scores *scores, struct entry *best, Py_ssize_t top,
			double *lowest)
{
	Py_ssize_t kept = 0;
	double bar = NAN;

	for (Py_ssize_t i = 0; i < scores->count; i++) {
		double score = score_at(scores, i);

		if (isnan(score))
			return false;
		*lowest = score < *lowest ? score : *lowest;
		if (score <= bar)
			continue;
		best[kept++] = (struct entry){ score, i };
		if (kept == 2 * top) {
			qsort(best, kept, sizeof(*best), best_first);
			kept = top;
			bar = best[top - 1].score;
		}
	}
	qsort(best, kept, sizeof(*best), best_first);
	return true;
}

static PyObject *rank(const struct scores *scores, struct entry *best, Py_ssize_t top)
{
	double lowest = 0, total = 0;
	PyObject *ranked;
	bool logits;

	if (!top || !select_best(scores, best, top, &lowest) || isinf(best->score))
		return PyList_New(0);
	logits = lowest < 0 || best->score > 1 + ROUNDING;
	for (Py_ssize_t i = 0; logits && i < scores->count; i++)
		total += exp(score_at(scores, i) - best->score);
	ranked = PyList_New(top);
	for (Py_ssize_t i = 0; ranked && i < top; i++) {
		double score = logits ? exp(best[i].score - best->score) / total : best[i].score;
		PyObject *pair = Py_BuildValue("nd", best[i].index, score);

		if (pair)
			PyList_SET_ITEM(ranked, i, pair);
		else
			Py_CLEAR(ranked);
	}
	return ranked;
}

PyObject *stage_rank(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
	Py_ssize_t top = count == 2 ? PyNumber_AsSsize_t(args[1], NULL) : 0, longest = 1;
	struct scores scores;
	struct entry *best;
	PyObject *ranked;
	Py_buffer view;

	if (top < 1)
		return PyErr_Format(PyExc_TypeError, "give scores, and how many of them to rank");
	if (PyObject_GetBuffer(args[0], &view, PyBUF_STRIDES))
		return NULL;
	scores = (struct scores){ view.buf, view.len / view.itemsize, 0, view.itemsize == 8 };
	for (int axis = 0; axis < view.ndim; axis++) {
		if (view.shape[axis] > longest) {
			longest = view.shape[axis];
			scores.stride = view.strides[axis];
		}
	}
	top = Py_MIN(top, scores.count);
	best = PyMem_New(struct entry, 2 * top);
	if (scores.count > longest || view.itemsize < 4)
		ranked =
			PyErr_Format(PyExc_TypeError, "scores are float32 or float64, on one axis");
	else
		ranked = best ? rank(&scores, best, top) : PyErr_NoMemory();
	PyMem_Free(best);
	PyBuffer_Release(&view);
	return ranked;
}
