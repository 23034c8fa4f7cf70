// SPDX-License-Identifier: Apache-2.0
/* The bases of TensorBuffer and Tensor. */
#include "frames.h"

static struct hold *hold_of_type(PyTypeObject *type, struct neat_buffer *buffer, PyObject *segment)
{
	struct hold *hold = (struct hold *)type->tp_alloc(type, 0);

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

struct hold *hold_new(struct neat_buffer *buffer, PyObject *segment)
{
	return hold_of_type((PyTypeObject *)python.TensorBuffer, buffer, segment);
}

static PyObject *hold_construct(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	return PyErr_Format(PyExc_TypeError,
			    "a TensorBuffer is not made directly. Use Segment.alloc or a pool");
}

static PyObject *hold_at(PyTypeObject *type, PyObject *args)
{
	unsigned long long address;
	PyObject *segment;

	if (!PyArg_ParseTuple(args, "KO", &address, &segment))
		return NULL;
	return (PyObject *)hold_of_type(type, neat_buffer_ref((void *)(uintptr_t)address), segment);
}

static PyObject *hold_release(struct hold *hold)
{
	struct neat_buffer *buffer = hold->buffer;

	hold->buffer = NULL;
	neat_buffer_release(buffer);
	Py_RETURN_NONE;
}

static PyObject *hold_exit(struct hold *hold, PyObject *const *args, Py_ssize_t count)
{
	return hold_release(hold);
}

static void hold_dealloc(struct hold *hold)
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

static PyObject *hold_copy(struct hold *hold, struct neat_buffer *buffer)
{
	struct hold *copy = hold_new(buffer, hold->segment);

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

static PyObject *hold_share(struct hold *hold, PyObject *const *args, Py_ssize_t count,
			    PyObject *keywords)
{
	static const struct signature signature = { "share", 0, 0, { "readonly" } };
	PyObject *given = Py_False, *copy;
	int read_only;

	if (unpack(&signature, args, count, keywords, &given) ||
	    (read_only = PyObject_IsTrue(given)) < 0)
		return NULL;
	if (!hold->buffer)
		return raise_from((PyObject *)hold, "_raise_released");
	copy = hold_copy(hold, neat_buffer_ref(hold->buffer));
	if (copy && read_only)
		((struct hold *)copy)->read_only = true;
	return copy;
}

bool hold_is_read_only(const struct hold *hold)
{
	return hold->read_only || hold->protected || neat_buffer_is_read_only(hold->buffer);
}

static PyObject *hold_get_readonly(struct hold *hold, void *unused)
{
	if (!hold->buffer)
		return raise_from((PyObject *)hold, "_raise_released");
	return PyBool_FromLong(hold_is_read_only(hold));
}

static PyObject *hold_map(struct hold *hold, PyObject *const *args, Py_ssize_t count,
			  PyObject *keywords)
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
	return window_open(hold, values[0], offset, length, values[3], values[4], Py_None);
}

static PyObject *hold_get_address(struct hold *hold, void *unused)
{
	return PyLong_FromVoidPtr(hold->buffer);
}

static PyMethodDef hold_methods[] = {
	METHOD("map", hold_map, KEYWORDS,
	       "map($self, mode=None, offset=0, length=None, *, wait=True, timeout=None)\n--\n\n"
	       "Give the CPU a range, once the engines are done with it and the caches are in "
	       "step.\n\nThe default mode is READ_WRITE, or READ if the buffer is read-only or a "
	       "subscriber has it.\nA write waits for such subscribers. With `wait=False` nothing "
	       "is waited for, such as to\nread behind a cyclic DMA."),
	METHOD("share", hold_share, KEYWORDS,
	       "share($self, *, readonly=False)\n--\n\n"
	       "Return a second hold on the buffer, which is released on its own.\n\n"
	       "With `readonly`, or if this hold is read-only, nothing can be written through it."),
	METHOD("release", hold_exit, METH_FASTCALL, "End this hold. May be repeated."),
	METHOD("_at", hold_at, METH_VARARGS | METH_CLASS, NULL),
	METHOD("__copy__", hold_share, KEYWORDS, NULL),
	METHOD("__enter__", enter, METH_NOARGS, NULL),
	METHOD("__exit__", hold_exit, METH_FASTCALL, NULL),
	{ 0 },
};

static PyMemberDef hold_members[] = {
	{ "buffer_id", T_ULONGLONG, offsetof(struct hold, id), READONLY,
	  "The same in every process, and never reused." },
	{ "nbytes", T_ULONGLONG, offsetof(struct hold, nbytes), READONLY,
	  "The size that was asked for." },
	{ "segment", T_OBJECT, offsetof(struct hold, segment), READONLY,
	  "The segment that the buffer was carved from." },
	{ "_protected", T_BOOL, offsetof(struct hold, protected) },
	{ "_meta", T_OBJECT, offsetof(struct hold, meta) },
	{ "_timestamp_ns", T_LONGLONG, offsetof(struct hold, timestamp_ns) },
	{ "_sequence", T_LONGLONG, offsetof(struct hold, sequence) },
	{ 0 },
};

static PyGetSetDef hold_getset[] = {
	{ "readonly", (getter)hold_get_readonly, NULL,
	  "Whether this hold may only read the buffer." },
	{ "_address", (getter)hold_get_address },
	{ 0 },
};

PyTypeObject hold_type = {
	.ob_base = { PyObject_HEAD_INIT(NULL) },
	.tp_name = "_neat_frames.Hold",
	.tp_basicsize = sizeof(struct hold),
	.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
	.tp_new = hold_construct,
	.tp_dealloc = (destructor)hold_dealloc,
	.tp_methods = hold_methods,
	.tp_members = hold_members,
	.tp_getset = hold_getset,
};

/* Takes over @memory. */
static PyObject *view_of_type(PyTypeObject *type, PyObject *memory, PyObject *geometry, bool owner)
{
	struct view *view = (struct view *)type->tp_alloc(type, 0);

	if (!view) {
		Py_DECREF(memory);
		return NULL;
	}
	view->memory = memory;
	view->geometry = Py_NewRef(geometry);
	view->owner = owner;
	return (PyObject *)view;
}

PyObject *item_new(struct hold *hold, PyObject *geometry)
{
	if (!hold || geometry == Py_None)
		return (PyObject *)hold;
	return view_of_type((PyTypeObject *)python.Tensor, (PyObject *)hold, geometry, true);
}

static PyObject *view_construct(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	static char *parameters[] = { "memory", "geometry", "owner", NULL };
	PyObject *memory, *geometry;
	int owner;

	if (!PyArg_ParseTupleAndKeywords(args, keywords, "OOp", parameters, &memory, &geometry,
					 &owner))
		return NULL;
	return view_of_type(type, Py_NewRef(memory), geometry, owner);
}

static int view_traverse(struct view *view, visitproc visit, void *arg)
{
	Py_VISIT(view->memory);
	return 0;
}

static void view_dealloc(struct view *view)
{
	PyObject_GC_UnTrack(view);
	Py_XDECREF(view->memory);
	Py_XDECREF(view->geometry);
	Py_TYPE(view)->tp_free(view);
}

static PyObject *view_exit(struct view *view, PyObject *const *args, Py_ssize_t count)
{
	PyObject *released;

	if (!PyObject_TypeCheck(view->memory, &hold_type))
		return PyObject_CallMethod(view->memory, "release", NULL);
	if (view->owner)
		return hold_release((struct hold *)view->memory);
	released = hold_copy((struct hold *)view->memory, NULL);
	if (!released)
		return NULL;
	view->owner = true;
	Py_SETREF(view->memory, released);
	Py_RETURN_NONE;
}

static PyObject *view_map(struct view *view, PyObject *const *args, Py_ssize_t count,
			  PyObject *keywords)
{
	static const struct signature signature = { "map", 0, 1, { "mode", "wait", "timeout" } };
	PyObject *values[3] = { NULL }, *memory, *window;
	long long start, end;

	if (unpack(&signature, args, count, keywords, values) ||
	    get_integer(view->geometry, names.start, &start) ||
	    get_integer(view->geometry, names.end, &end))
		return NULL;
	memory = Py_NewRef(view->memory);
	if (PyObject_TypeCheck(memory, &hold_type))
		window = window_open((struct hold *)memory, values[0], start, end - start,
				     values[1], values[2], view->geometry);
	else
		window = PyObject_CallMethod(memory, "map", "OO", values[0] ?: Py_None,
					     view->geometry);
	Py_DECREF(memory);
	return window;
}

static PyMethodDef view_methods[] = {
	METHOD("map", view_map, KEYWORDS,
	       "map($self, mode=None, *, wait=True, timeout=None)\n--\n\n"
	       "Give the CPU the tensor's bytes, as `TensorBuffer.map` does."),
	METHOD("release", view_exit, METH_FASTCALL,
	       "Let go of the memory. May be repeated. A buffer that was only viewed stays "
	       "held."),
	METHOD("__enter__", enter, METH_NOARGS, NULL),
	METHOD("__exit__", view_exit, METH_FASTCALL, NULL),
	{ 0 },
};

static PyMemberDef view_members[] = {
	{ "_memory", T_OBJECT, offsetof(struct view, memory), READONLY },
	{ "_geometry", T_OBJECT, offsetof(struct view, geometry), READONLY },
	{ 0 },
};

PyTypeObject view_type = {
	.ob_base = { PyObject_HEAD_INIT(NULL) },
	.tp_name = "_neat_frames.View",
	.tp_basicsize = sizeof(struct view),
	.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
	.tp_new = view_construct,
	.tp_traverse = (traverseproc)view_traverse,
	.tp_dealloc = (destructor)view_dealloc,
	.tp_methods = view_methods,
	.tp_members = view_members,
};
