// SPDX-License-Identifier: Apache-2.0
/* Runs a preprocessor. cffi would first have to build an array of the planes' addresses. */
#include "frames.h"

#include "preproc/frame.h"

PyObject *run_preprocessor(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
	const void *planes[NEAT_PLANES_MAX] = { NULL };
	void *preprocessor, *out;
	int result;

	if (count != 4 || !PyTuple_Check(args[1]) || PyTuple_GET_SIZE(args[1]) > NEAT_PLANES_MAX)
		return PyErr_Format(PyExc_TypeError,
				    "give a preprocessor, its planes, out and pads");
	preprocessor = PyLong_AsVoidPtr(args[0]);
	for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args[1]); i++)
		planes[i] = PyLong_AsVoidPtr(PyTuple_GET_ITEM(args[1], i));
	out = PyLong_AsVoidPtr(args[2]);
	if (PyErr_Occurred())
		return NULL;

	PyThreadState *state = PyEval_SaveThread();

	result = frame_run(preprocessor, planes, out, args[3] != Py_False);
	PyEval_RestoreThread(state);
	return result ? raise_result(result) : Py_NewRef(Py_None);
}
