// SPDX-License-Identifier: Apache-2.0
/* The base of TensorBuffer. */
#include "frames.h"

static struct tensor_buffer *tensor_buffer_of_type(PyTypeObject *type, struct neat_buffer *buffer,
						   PyObject *segment)
{
	struct tensor_buffer *hold = (struct tensor_buffer *)type->tp_alloc(type, 0);

	if (!hold) {
		neat_buffer_release(buffer);
		return NULL;
	}
	hold->buffer = buffer;
	hold->segment = Py_NewRef(segment);
	hold->id = buffer ? neat_buffer_get_id(buffer) : 0;
	hold->nbytes = buffer ? neat_buffer_get_nbytes(buffer) : 0;
	hold->timestamp_ns = hold->sequence = -1;
	return hold;
}

struct tensor_buffer *tensor_buffer_new(struct neat_buffer *buffer, PyObject *segment)
{
	return tensor_buffer_of_type((PyTypeObject *)python.TensorBuffer, buffer, segment);
}

static PyObject *tensor_buffer_construct(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	return PyErr_Format(PyExc_TypeError,
			    "a TensorBuffer is not made directly. Use Segment.alloc or a pool");
}

static PyObject *tensor_buffer_at(PyTypeObject *type, PyObject *args)
{
	unsigned long long address;
	PyObject *segment;

	if (!PyArg_ParseTuple(args, "KO", &address, &segment))
		return NULL;
	return (PyObject *)tensor_buffer_of_type(type, neat_buffer_ref((void *)(uintptr_t)address),
						 segment);
}

PyObject *tensor_buffer_release(struct tensor_buffer *hold)
{
	struct neat_buffer *buffer = hold->buffer;

	hold->buffer = NULL;
	neat_buffer_release(buffer);
	Py_RETURN_NONE;
}

static PyObject *tensor_buffer_exit(struct tensor_buffer *hold, PyObject *const *args,
				    Py_ssize_t count)
{
	return tensor_buffer_release(hold);
}

static void tensor_buffer_dealloc(struct tensor_buffer *hold)
{
	if (hold->buffer) {
		PyObject *type, *value, *traceback;

		/* An on_release may run. */
		PyErr_Fetch(&type, &value, &traceback);
		neat_buffer_release(hold->buffer);
		PyErr_Restore(type, value, traceback);
	}
	Py_XDECREF(hold->segment);
	Py_XDECREF(hold->meta);
	Py_TYPE(hold)->tp_free(hold);
}

PyObject *tensor_buffer_copy(struct tensor_buffer *hold, struct neat_buffer *buffer)
{
	struct tensor_buffer *copy = tensor_buffer_new(buffer, hold->segment);

	if (copy) {
		copy->id = hold->id;
		copy->nbytes = hold->nbytes;
		copy->meta = Py_XNewRef(hold->meta);
		copy->timestamp_ns = hold->timestamp_ns;
		copy->sequence = hold->sequence;
		copy->read_only = hold->read_only || hold->protected;
	}
	return (PyObject *)copy;
}

static PyObject *tensor_buffer_share(struct tensor_buffer *hold, PyObject *const *args,
				     Py_ssize_t count, PyObject *keywords)
{
	static const struct signature signature = { "share", 0, 0, { "readonly" } };
	PyObject *given = Py_False, *copy;
	int read_only;

	if (unpack(&signature, args, count, keywords, &given) ||
	    (read_only = PyObject_IsTrue(given)) < 0)
		return NULL;
	if (!hold->buffer)
		return raise_from((PyObject *)hold, "_raise_released");
	copy = tensor_buffer_copy(hold, neat_buffer_ref(hold->buffer));
	if (copy && read_only)
		((struct tensor_buffer *)copy)->read_only = true;
	return copy;
}

bool tensor_buffer_is_read_only(const struct tensor_buffer *hold)
{
	return hold->read_only || hold->protected || neat_buffer_is_read_only(hold->buffer);
}

static PyObject *tensor_buffer_get_readonly(struct tensor_buffer *hold, void *unused)
{
	if (!hold->buffer)
		return raise_from((PyObject *)hold, "_raise_released");
	return PyBool_FromLong(tensor_buffer_is_read_only(hold));
}

static PyObject *tensor_buffer_map(struct tensor_buffer *hold, PyObject *const *args,
				   Py_ssize_t count, PyObject *keywords)
{
	static const struct signature signature = {
		"map", 0, 3, { "mode", "offset", "length", "wait", "timeout" }
	};
	long long offset = 0, length = hold->nbytes;
	PyObject *values[5] = { NULL };

	if (unpack(&signature, args, count, keywords, values))
		return NULL;
	if (values[1] || values[2]) {
		PyObject *range = PyObject_CallMethod((PyObject *)hold, "_range", "NO",
						      Py_XNewRef(values[1]) ?: PyLong_FromLong(0),
						      values[2] ?: Py_None);
		bool parsed = range && PyArg_ParseTuple(range, "LL", &offset, &length);

		Py_XDECREF(range);
		if (!parsed)
			return NULL;
	}
	return open_mapping(hold, values[0], offset, length, values[3], values[4], Py_None);
}

static PyObject *tensor_buffer_get_address(struct tensor_buffer *hold, void *unused)
{
	return PyLong_FromVoidPtr(hold->buffer);
}

static PyMethodDef tensor_buffer_methods[] = {
	METHOD("map", tensor_buffer_map, KEYWORDS,
	       "map($self, mode=None, offset=0, length=None, *, wait=True, timeout=None)\n--\n\n"
	       "Give the CPU a range, once the engines are done with it and the caches are in "
	       "step.\n\nThe default mode is READ_WRITE, or READ if the buffer is read-only or a "
	       "subscriber has it.\nA write waits for such subscribers. With `wait=False` nothing "
	       "is waited for, such as to\nread behind a cyclic DMA."),
	METHOD("share", tensor_buffer_share, KEYWORDS,
	       "share($self, *, readonly=False)\n--\n\n"
	       "Return a second hold on the buffer, which is released on its own.\n\n"
	       "With `readonly`, or if this hold is read-only, nothing can be written through it."),
	METHOD("release", tensor_buffer_exit, METH_FASTCALL, "End this hold. May be repeated."),
	METHOD("_at", tensor_buffer_at, METH_VARARGS | METH_CLASS, NULL),
	METHOD("__copy__", tensor_buffer_share, KEYWORDS, NULL),
	METHOD("__enter__", enter, METH_NOARGS, NULL),
	METHOD("__exit__", tensor_buffer_exit, METH_FASTCALL, NULL),
	{ 0 },
};

static PyMemberDef tensor_buffer_members[] = {
	{ "buffer_id", T_ULONGLONG, offsetof(struct tensor_buffer, id), READONLY,
	  "The same in every process, and never reused." },
	{ "nbytes", T_ULONGLONG, offsetof(struct tensor_buffer, nbytes), READONLY,
	  "The size that was asked for." },
	{ "segment", T_OBJECT, offsetof(struct tensor_buffer, segment), READONLY,
	  "The segment that the buffer was carved from." },
	{ "_protected", T_BOOL, offsetof(struct tensor_buffer, protected) },
	{ "_meta", T_OBJECT, offsetof(struct tensor_buffer, meta) },
	{ "_timestamp_ns", T_LONGLONG, offsetof(struct tensor_buffer, timestamp_ns) },
	{ "_sequence", T_LONGLONG, offsetof(struct tensor_buffer, sequence) },
	{ 0 },
};

static PyGetSetDef tensor_buffer_getset[] = {
	{ "readonly", (getter)tensor_buffer_get_readonly, NULL,
	  "Whether this hold may only read the buffer." },
	{ "_address", (getter)tensor_buffer_get_address },
	{ 0 },
};

PyTypeObject tensor_buffer_type = {
	.ob_base = { PyObject_HEAD_INIT(NULL) },
	.tp_name = "_neat_frames.TensorBuffer",
	.tp_basicsize = sizeof(struct tensor_buffer),
	.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
	.tp_new = tensor_buffer_construct,
	.tp_dealloc = (destructor)tensor_buffer_dealloc,
	.tp_methods = tensor_buffer_methods,
	.tp_members = tensor_buffer_members,
	.tp_getset = tensor_buffer_getset,
};
