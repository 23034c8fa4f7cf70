// SPDX-License-Identifier: Apache-2.0
/* The module, and what its types share: arguments, errors and waiting. */
#include "frames.h"

#include "src/clock.h"

/* Python sees Ctrl-C, and another thread's close, only between calls. */
#define SLICE_NS (100 * NS_PER_MS)

struct provided python;
struct names names;
PyObject *sync_observers;

int unpack(const struct signature *signature, PyObject *const *args, Py_ssize_t count,
	   PyObject *keywords, PyObject **values)
{
	if (count > signature->positional) {
		PyErr_Format(PyExc_TypeError, "%s() takes at most %zd positional arguments",
			     signature->function, signature->positional);
		return -1;
	}
	for (Py_ssize_t i = 0; i < count; i++)
		values[i] = args[i];
	for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
		PyObject *keyword = PyTuple_GET_ITEM(keywords, i);
		Py_ssize_t at = count;

		while (signature->names[at] &&
		       PyUnicode_CompareWithASCIIString(keyword, signature->names[at]))
			at++;
		if (!signature->names[at]) {
			PyErr_Format(PyExc_TypeError, "%s() got an unknown or repeated argument %R",
				     signature->function, keyword);
			return -1;
		}
		values[at] = args[count + i];
	}
	if (!signature->required || values[0])
		return 0;
	PyErr_Format(PyExc_TypeError, "%s() needs its argument '%s'", signature->function,
		     signature->names[0]);
	return -1;
}

int to_nanoseconds(PyObject *timeout, int64_t fallback, int64_t *ns)
{
	PyObject *result;

	*ns = timeout ? -1 : fallback;
	if (!timeout || timeout == Py_None)
		return 0;
	if (PyFloat_CheckExact(timeout) || PyLong_CheckExact(timeout)) {
		double seconds = PyFloat_Check(timeout) ? PyFloat_AS_DOUBLE(timeout)
							: PyLong_AsDouble(timeout);

		if (seconds >= 0 && seconds <= INT32_MAX) {
			*ns = seconds * NS_PER_S;
			return 0;
		}
		PyErr_Clear();
	}
	result = PyObject_CallOneArg(python.nanoseconds, timeout);
	if (!result)
		return -1;
	*ns = PyLong_AsLongLong(result);
	Py_DECREF(result);
	return 0;
}

int get_integer(PyObject *object, PyObject *name, long long *value)
{
	PyObject *number = PyObject_GetAttr(object, name);

	*value = number ? PyLong_AsLongLong(number) : -1;
	Py_XDECREF(number);
	return *value == -1 && PyErr_Occurred() ? -1 : 0;
}

PyObject *raise_result(int result)
{
	if (!PyErr_Occurred())
		Py_XDECREF(PyObject_CallFunction(python.check, "i", result));
	return NULL;
}

int64_t sync_start(void)
{
	return PyList_GET_SIZE(sync_observers) ? now_ns() : 0;
}

int report_sync(int64_t start_ns, PyObject *name, PyObject *segment, unsigned long long nbytes)
{
	int result = name ? 0 : -1;

	for (Py_ssize_t i = 0; !result && i < PyList_GET_SIZE(sync_observers); i++) {
		PyObject *observer = Py_NewRef(PyList_GET_ITEM(sync_observers, i));
		PyObject *none = PyObject_CallFunction(observer, "OLOK", name, (long long)start_ns,
						       segment, nbytes);

		result = none ? 0 : -1;
		Py_XDECREF(none);
		Py_DECREF(observer);
	}
	Py_XDECREF(name);
	return result;
}

PyObject *raise_from(PyObject *self, const char *method)
{
	Py_XDECREF(PyObject_CallMethod(self, method, NULL));
	return NULL;
}

int wait_for(int (*attempt)(void *context, int64_t timeout_ns), void *context, int64_t timeout_ns,
	     bool quick, PyObject *const *cancelled)
{
	int result = quick ? attempt(context, 0) : -EINTR;
	int64_t start, left = timeout_ns;

	if (result != -EINTR && (result != -ETIMEDOUT || !timeout_ns))
		return result;
	for (start = timeout_ns > 0 ? now_ns() : 0;;) {
		bool last = left >= 0 && left <= SLICE_NS;
		PyThreadState *state = PyEval_SaveThread();

		result = attempt(context, last ? left : SLICE_NS);
		PyEval_RestoreThread(state);
		if (result != -EINTR && (result != -ETIMEDOUT || last))
			return result;
		if (PyErr_CheckSignals() || (cancelled && *cancelled == Py_None))
			return -ECANCELED;
		if (timeout_ns > 0)
			left = timeout_ns - (now_ns() - start);
		if (timeout_ns > 0 && left < 0)
			left = 0;
	}
}

static PyObject *provide(PyObject *module, PyObject *args, PyObject *keywords)
{
#define TAKE(name)                                                                                 \
	if (keywords && PyDict_GetItemString(keywords, #name))                                     \
		Py_XSETREF(python.name, Py_NewRef(PyDict_GetItemString(keywords, #name)));
	PROVIDED(TAKE)
	Py_RETURN_NONE;
}

static PyObject *untrack(PyObject *module, PyObject *object)
{
	if (PyObject_GC_IsTracked(object))
		PyObject_GC_UnTrack(object);
	return Py_NewRef(object);
}

PyMODINIT_FUNC PyInit__neat_frames(void)
{
	static PyMethodDef functions[] = {
		METHOD("provide", provide, METH_VARARGS | METH_KEYWORDS,
		       "Hand over classes and functions of the Python layer, by name."),
		METHOD("untrack", untrack, METH_O,
		       "Hide a cffi handle from the cycle collector, and return it."),
		METHOD("preprocess", run_preprocessor, METH_FASTCALL,
		       "Run a preprocessor from its planes into a tensor, all given by address."),
		METHOD("top_k", top_k, METH_VARARGS,
		       "The index and score of the k best of some float32 scores."),
		{ 0 },
	};
	static struct PyModuleDef definition = {
		PyModuleDef_HEAD_INIT,
		.m_name = "_neat_frames",
		.m_size = -1,
		.m_methods = functions,
	};
	PyTypeObject *types[] = {
		&tensor_buffer_type, &tensor_type,    &mapping_type,	&span_type, &channel_type,
		&pool_type,	     &publisher_type, &subscriber_type, &job_type,  &use_type
	};
	PyObject *module;

#define INTERN(name)                                                                               \
	if (!(names.name = PyUnicode_InternFromString(#name)))                                     \
		return NULL;
	NAMES(INTERN)
	if (!(sync_observers = PyList_New(0)))
		return NULL;
	module = PyModule_Create(&definition);
	if (module && PyModule_AddObjectRef(module, "sync_observers", sync_observers))
		Py_CLEAR(module);
	for (size_t i = 0; module && i < Py_ARRAY_LENGTH(types); i++)
		if (PyModule_AddType(module, types[i]))
			Py_CLEAR(module);
	return module;
}
