// SPDX-License-Identifier: Apache-2.0
/*
 * The bases of Job, and of what TensorBuffer.use() returns. They are in C because
 * a KeyboardInterrupt can land between any two bytecodes, and must neither lose a
 * job's handle nor skip its abort.
 */
#include "frames.h"

struct job {
	PyObject base;
	struct neat_use *use; /* NULL before the job begins, and after it ends */
	bool aborted;
	PyObject *where; /* for observers: the engine's name, the segment and the bytes */
};

static void job_dealloc(struct job *job)
{
	PyObject *type, *value, *traceback;

	/* Releasing the buffer may run an on_release callback. */
	PyErr_Fetch(&type, &value, &traceback);
	neat_use_abandon(job->use);
	PyErr_Restore(type, value, traceback);
	Py_XDECREF(job->where);
	Py_TYPE(job)->tp_free(job);
}

static int end(struct job *job)
{
	struct neat_use *use = job->use;
	PyThreadState *state;
	int result;

	job->use = NULL;
	state = PyEval_SaveThread();
	result = neat_use_end(use);
	PyEval_RestoreThread(state);
	return result;
}

static PyObject *job_end(struct job *job, PyObject *unused)
{
	int64_t start_ns = job->use && job->where ? sync_start() : 0;
	PyObject *engine, *segment;
	unsigned long long nbytes;
	int result = end(job);

	if (result)
		return raise_result(result);
	if (start_ns &&
	    (!PyArg_ParseTuple(job->where, "UOK", &engine, &segment, &nbytes) ||
	     report_sync(start_ns, PyUnicode_FromFormat("take from %U", engine), segment, nbytes)))
		return NULL;
	Py_RETURN_NONE;
}

/* Keeps the GIL, so that no other thread frees the handle meanwhile. */
static PyObject *job_abort(struct job *job, PyObject *unused)
{
	int result = neat_use_abort(job->use);

	job->aborted = true;
	return result ? raise_result(result) : Py_NewRef(Py_None);
}

static bool block_raised(PyObject *const *args, Py_ssize_t count)
{
	return count && args[0] != Py_None;
}

static PyObject *job_exit(struct job *job, PyObject *const *args, Py_ssize_t count)
{
	return job->aborted || block_raised(args, count) ? job_abort(job, NULL)
							 : job_end(job, NULL);
}

static PyObject *job_get_slot(struct job *job, void *unused)
{
	return PyLong_FromVoidPtr(&job->use);
}

static PyObject *job_get_paddr(struct job *job, void *unused)
{
	return PyLong_FromUnsignedLongLong(job->use ? neat_use_get_paddr(job->use) : 0);
}

static PyObject *job_get_fd(struct job *job, void *unused)
{
	return PyLong_FromLong(job->use ? neat_use_get_fd(job->use) : -1);
}

static PyMethodDef job_methods[] = {
	METHOD("end", job_end, METH_NOARGS,
	       "Say that the device is done. After `abort`, this ends the quarantine. May be "
	       "repeated."),
	METHOD("abort", job_abort, METH_NOARGS,
	       "Say that the device may still be running.\n\nThe buffer is quarantined until `end` "
	       "or a reset of the engine. Does nothing after `end`."),
	METHOD("__enter__", enter, METH_NOARGS, NULL),
	METHOD("__exit__", job_exit, METH_FASTCALL, NULL),
	{ 0 },
};

static PyMemberDef job_members[] = {
	{ "_where", T_OBJECT, offsetof(struct job, where) },
	{ 0 },
};

static PyGetSetDef job_getset[] = {
	{ "_slot", (getter)job_get_slot },
	{ "_paddr", (getter)job_get_paddr },
	{ "_fd", (getter)job_get_fd },
	{ 0 },
};

PyTypeObject job_type = {
	.ob_base = { PyObject_HEAD_INIT(NULL) },
	.tp_name = "_neat_frames.Job",
	.tp_basicsize = sizeof(struct job),
	.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
	.tp_new = PyType_GenericNew,
	.tp_dealloc = (destructor)job_dealloc,
	.tp_methods = job_methods,
	.tp_members = job_members,
	.tp_getset = job_getset,
};

static PyObject *use_enter(struct job *job, PyObject *unused)
{
	PyObject *address, *type, *value, *traceback;

	if (job->use)
		return PyErr_Format(PyExc_RuntimeError,
				    "this use() was entered before. Call use() for each block");
	address = PyObject_CallMethod((PyObject *)job, "_begin", NULL);
	if (!address) {
		/* The block has not run, so it has not started the device. */
		PyErr_Fetch(&type, &value, &traceback);
		end(job);
		PyErr_Restore(type, value, traceback);
	}
	return address;
}

static PyObject *use_exit(struct job *job, PyObject *const *args, Py_ssize_t count)
{
	PyObject *stopped, *type, *value, *traceback;
	bool halted;

	if (!block_raised(args, count))
		return job_end(job, NULL);
	stopped = PyObject_CallMethod((PyObject *)job, "_stop_device", NULL);
	halted = stopped == Py_True;
	/* The exception in flight says more than a failure of these two would. */
	PyErr_Fetch(&type, &value, &traceback);
	if (halted)
		end(job);
	else
		neat_use_abort(job->use);
	PyErr_Restore(type, value, traceback);
	if (!stopped)
		return NULL;
	Py_DECREF(stopped);
	Py_RETURN_NONE;
}

static PyMethodDef use_methods[] = {
	METHOD("__enter__", use_enter, METH_NOARGS, NULL),
	METHOD("__exit__", use_exit, METH_FASTCALL, NULL),
	{ 0 },
};

PyTypeObject use_type = {
	.ob_base = { PyObject_HEAD_INIT(NULL) },
	.tp_name = "_neat_frames.Use",
	.tp_base = &job_type,
	.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
	.tp_methods = use_methods,
};
