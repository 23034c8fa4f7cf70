// SPDX-License-Identifier: Apache-2.0
/* Ranks scores. Through cffi, reading the results would cost more than finding them. */
#include "frames.h"

/* Up to this many scores take less time than handing the GIL to another thread and back. */
#define QUICK_MAX 4096

static PyObject *to_pairs(const struct neat_prediction *best, int count)
{
	PyObject *pairs = PyList_New(count);

	for (int i = 0; pairs && i < count; i++) {
		PyObject *pair = Py_BuildValue("If", best[i].class_index, best[i].score);

		if (pair)
			PyList_SET_ITEM(pairs, i, pair);
		else
			Py_CLEAR(pairs);
	}
	return pairs;
}

PyObject *top_k(PyObject *module, PyObject *args)
{
	struct neat_prediction *best;
	PyThreadState *state;
	Py_buffer scores;
	PyObject *pairs;
	Py_ssize_t k;
	size_t count;
	int logits, result;

	if (!PyArg_ParseTuple(args, "y*np", &scores, &k, &logits))
		return NULL;
	count = Py_MIN(scores.len / sizeof(float), UINT32_MAX); /* libneat refuses that many */
	k = Py_MIN((size_t)k, count);
	best = PyMem_New(struct neat_prediction, k);
	if (!best) {
		PyBuffer_Release(&scores);
		return PyErr_NoMemory();
	}
	state = count > QUICK_MAX ? PyEval_SaveThread() : NULL;
	result = neat_top_k(scores.buf, count, logits ? NEAT_TOP_K_LOGITS : 0, best, k);
	if (state)
		PyEval_RestoreThread(state);
	pairs = result < 0 ? raise_result(result) : to_pairs(best, result);
	PyMem_Free(best);
	PyBuffer_Release(&scores);
	return pairs;
}
