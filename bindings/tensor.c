// SPDX-License-Identifier: Apache-2.0
/* The base of Tensor. */
#include "frames.h"

/* Takes over @memory. */
static PyObject *tensor_of_type(PyTypeObject *type, PyObject *memory, PyObject *geometry,
				bool owner)
{
	struct tensor *tensor = (struct tensor *)type->tp_alloc(type, 0);

	if (!tensor) {
		Py_DECREF(memory);
		return NULL;
	}
	tensor->memory = memory;
	tensor->geometry = Py_NewRef(geometry);
	tensor->owner = owner;
	return (PyObject *)tensor;
}

PyObject *item_new(struct tensor_buffer *hold, PyObject *geometry)
{
	if (!hold || geometry == Py_None)
		return (PyObject *)hold;
	return tensor_of_type((PyTypeObject *)python.Tensor, (PyObject *)hold, geometry, true);
}

static PyObject *tensor_construct(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	static char *parameters[] = { "memory", "geometry", "owner", NULL };
	PyObject *memory, *geometry;
	int owner;

	if (!PyArg_ParseTupleAndKeywords(args, keywords, "OOp", parameters, &memory, &geometry,
					 &owner))
		return NULL;
	return tensor_of_type(type, Py_NewRef(memory), geometry, owner);
}

static int tensor_traverse(struct tensor *tensor, visitproc visit, void *arg)
{
	Py_VISIT(tensor->memory);
	return 0;
}

static void tensor_dealloc(struct tensor *tensor)
{
	PyObject_GC_UnTrack(tensor);
	Py_XDECREF(tensor->memory);
	Py_XDECREF(tensor->geometry);
	Py_TYPE(tensor)->tp_free(tensor);
}

static PyObject *tensor_exit(struct tensor *tensor, PyObject *const *args, Py_ssize_t count)
{
	PyObject *released;

	if (!PyObject_TypeCheck(tensor->memory, &tensor_buffer_type))
		return PyObject_CallMethod(tensor->memory, "release", NULL);
	if (tensor->owner)
		return tensor_buffer_release((struct tensor_buffer *)tensor->memory);
	released = tensor_buffer_copy((struct tensor_buffer *)tensor->memory, NULL);
	if (!released)
		return NULL;
	tensor->owner = true;
	Py_SETREF(tensor->memory, released);
	Py_RETURN_NONE;
}

static PyObject *tensor_map(struct tensor *tensor, PyObject *const *args, Py_ssize_t count,
			    PyObject *keywords)
{
	static const struct signature signature = { "map", 0, 1, { "mode", "wait", "timeout" } };
	PyObject *values[3] = { NULL }, *memory, *mapping;
	long long start, end;

	if (unpack(&signature, args, count, keywords, values) ||
	    get_integer(tensor->geometry, names.start, &start) ||
	    get_integer(tensor->geometry, names.end, &end))
		return NULL;
	memory = Py_NewRef(tensor->memory);
	if (PyObject_TypeCheck(memory, &tensor_buffer_type))
		mapping = open_mapping((struct tensor_buffer *)memory, values[0], start,
				       end - start, values[1], values[2], tensor->geometry);
	else
		mapping = PyObject_CallMethod(memory, "map", "OO", values[0] ?: Py_None,
					      tensor->geometry);
	Py_DECREF(memory);
	return mapping;
}

static PyMethodDef tensor_methods[] = {
	METHOD("map", tensor_map, KEYWORDS,
	       "map($self, mode=None, *, wait=True, timeout=None)\n--\n\n"
	       "Give the CPU the tensor's bytes, as `TensorBuffer.map` does."),
	METHOD("release", tensor_exit, METH_FASTCALL,
	       "Let go of the memory. May be repeated. A buffer that was only viewed stays "
	       "held."),
	METHOD("__enter__", enter, METH_NOARGS, NULL),
	METHOD("__exit__", tensor_exit, METH_FASTCALL, NULL),
	{ 0 },
};

static PyMemberDef tensor_members[] = {
	{ "_memory", T_OBJECT, offsetof(struct tensor, memory), READONLY },
	{ "_geometry", T_OBJECT, offsetof(struct tensor, geometry), READONLY },
	{ 0 },
};

PyTypeObject tensor_type = {
	.ob_base = { PyObject_HEAD_INIT(NULL) },
	.tp_name = "_neat_frames.Tensor",
	.tp_basicsize = sizeof(struct tensor),
	.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
	.tp_new = tensor_construct,
	.tp_traverse = (traverseproc)tensor_traverse,
	.tp_dealloc = (destructor)tensor_dealloc,
	.tp_methods = tensor_methods,
	.tp_members = tensor_members,
};
