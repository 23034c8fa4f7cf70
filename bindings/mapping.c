// SPDX-License-Identifier: Apache-2.0
/* The base of Mapping, and the object under each of its arrays. */
#include "frames.h"

#include "src/sharing.h"

/* Owns a mapping, which therefore lasts as long as any array over it. */
struct span {
	PyObject base;
	struct neat_mapping *mapping;
	bool read_only;
	bool slow; /* an engine may make the CPU do cache maintenance */
};

struct mapping {
	PyObject base;
	PyObject *data; /* a span, or a borrowed tensor's memory; NULL once closed */
	PyObject *geometry;
	PyObject *mode;
};

struct request {
	struct neat_buffer *buffer;
	enum neat_mode mode;
	uint64_t offset, length;
	uint32_t flags;
	struct neat_mapping *mapping;
};

static const char *const map_names[] = {
	[NEAT_READ] = "map READ",
	[NEAT_WRITE] = "map WRITE",
	[NEAT_READ_WRITE] = "map READ_WRITE",
};

PyObject *enter(PyObject *self, PyObject *unused)
{
	return Py_NewRef(self);
}

static int span_call(struct span *span, int (*call)(struct neat_mapping *))
{
	PyThreadState *state = span->slow ? PyEval_SaveThread() : NULL;
	int result = call(span->mapping);

	if (state)
		PyEval_RestoreThread(state);
	return result;
}

static void span_dealloc(struct span *span)
{
	if (span->mapping) {
		PyObject *type, *value, *traceback;

		/* An on_release may run. */
		PyErr_Fetch(&type, &value, &traceback);
		span_call(span, neat_mapping_close);
		PyErr_Restore(type, value, traceback);
	}
	Py_TYPE(span)->tp_free(span);
}

static int span_get_buffer(struct span *span, Py_buffer *view, int flags)
{
	return PyBuffer_FillInfo(view, (PyObject *)span, neat_mapping_get_data(span->mapping),
				 neat_mapping_get_length(span->mapping), span->read_only, flags);
}

PyTypeObject span_type = {
	.ob_base = { PyObject_HEAD_INIT(NULL) },
	.tp_name = "_neat_frames.Span",
	.tp_basicsize = sizeof(struct span),
	.tp_flags = Py_TPFLAGS_DEFAULT,
	.tp_dealloc = (destructor)span_dealloc,
	.tp_as_buffer = &(PyBufferProcs){ .bf_getbuffer = (getbufferproc)span_get_buffer },
};

static PyObject *mapping_of_type(PyTypeObject *type, PyObject *data, PyObject *geometry,
				 PyObject *mode)
{
	struct mapping *mapping = (struct mapping *)type->tp_alloc(type, 0);

	if (mapping) {
		mapping->data = Py_NewRef(data);
		mapping->geometry = Py_NewRef(geometry);
		mapping->mode = Py_NewRef(mode);
	}
	return (PyObject *)mapping;
}

static int attempt_map(void *context, int64_t timeout_ns)
{
	struct request *request = context;

	return neat_buffer_map(request->buffer, request->mode, request->offset, request->length,
			       request->flags, timeout_ns, &request->mapping);
}

/* Name the line that made the mapping, for the error of an engine that it blocks. */
static int label(struct span *span)
{
	PyObject *site = PyObject_CallMethodNoArgs(python.Mapping, names._call_site);

	if (!site)
		return -1;
	neat_mapping_set_label(span->mapping, PyBytes_AS_STRING(site));
	Py_DECREF(site);
	return 0;
}

static struct span *span_open(struct tensor_buffer *hold, struct request *request,
			      int64_t timeout_ns)
{
	PyObject *labels = PyObject_GetAttr(hold->segment, names._labels_views);
	bool slow = labels == Py_True, writable;
	struct span *span;
	int result;

	if (!labels)
		return NULL;
	Py_DECREF(labels);
	if (!hold->buffer)
		return (struct span *)raise_from((PyObject *)hold, "_raise_released");
	if (request->mode & NEAT_WRITE && (hold->read_only || hold->protected))
		return (struct span *)raise_from((PyObject *)hold, "_raise_readonly");
	/* Another thread may release the hold during the wait. */
	request->buffer = neat_buffer_ref(hold->buffer);
	writable = !neat_buffer_is_read_only(request->buffer);
	/* A publisher may go on reading what it has sent, without a wait for its subscribers. */
	if (!request->mode && !request->flags &&
	    buffer_is_being_read(request->buffer, request->offset, request->length))
		request->mode = NEAT_READ;
	if (!request->mode)
		request->mode = tensor_buffer_is_read_only(hold) ? NEAT_READ : NEAT_READ_WRITE;
	result = wait_for(attempt_map, request, timeout_ns, !slow, NULL);
	span = result ? (struct span *)raise_result(result) : PyObject_New(struct span, &span_type);
	neat_buffer_release(request->buffer);
	if (!span) {
		neat_mapping_close(request->mapping);
		return NULL;
	}
	span->mapping = request->mapping;
	span->read_only = request->mode == NEAT_READ;
	span->slow = slow;
	/* Only an engine that writes can object to a view. */
	if (slow && writable && label(span))
		Py_CLEAR(span);
	return span;
}

/* Leaves *@mode alone if @given is NULL or None. */
static int to_mode(struct tensor_buffer *hold, PyObject *given, enum neat_mode *mode)
{
	PyObject *checked;

	if (!given || given == Py_None)
		return 0;
	for (*mode = NEAT_READ; *mode <= NEAT_READ_WRITE; ++*mode)
		if (given == PyTuple_GET_ITEM(python.modes, *mode))
			return 0;
	checked = PyObject_CallMethod((PyObject *)hold, "_check_mode", "(O)", given);
	if (!checked)
		return -1;
	*mode = PyLong_AsLong(checked);
	Py_DECREF(checked);
	return 0;
}

PyObject *open_mapping(struct tensor_buffer *hold, PyObject *mode, long long offset,
		       long long length, PyObject *wait, PyObject *timeout, PyObject *geometry)
{
	struct request request = { .offset = offset, .length = length };
	int waits = wait ? PyObject_IsTrue(wait) : 1;
	int64_t timeout_ns, start_ns = sync_start();
	PyObject *mapping = NULL;
	struct span *span;

	if (waits < 0 || to_nanoseconds(timeout, -1, &timeout_ns))
		return NULL;
	if (to_mode(hold, mode, &request.mode))
		return NULL;
	request.flags = waits ? 0 : NEAT_MAP_NO_WAIT;
	span = span_open(hold, &request, timeout_ns);
	if (span)
		mapping = mapping_of_type((PyTypeObject *)python.Mapping, (PyObject *)span,
					  geometry, PyTuple_GET_ITEM(python.modes, request.mode));
	Py_XDECREF(span);
	if (mapping && start_ns &&
	    report_sync(start_ns, PyUnicode_FromString(map_names[request.mode]), hold->segment,
			length))
		Py_CLEAR(mapping);
	return mapping;
}

static PyObject *mapping_construct(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	PyObject *data, *geometry, *mode;

	if (!PyArg_ParseTuple(args, "OOO", &data, &geometry, &mode))
		return NULL;
	return mapping_of_type(type, data, geometry, mode);
}

static int mapping_traverse(struct mapping *mapping, visitproc visit, void *arg)
{
	Py_VISIT(mapping->data);
	return 0;
}

static void mapping_dealloc(struct mapping *mapping)
{
	PyObject_GC_UnTrack(mapping);
	Py_XDECREF(mapping->data);
	Py_XDECREF(mapping->geometry);
	Py_XDECREF(mapping->mode);
	Py_TYPE(mapping)->tp_free(mapping);
}

static PyObject *mapping_exit(struct mapping *mapping, PyObject *const *args, Py_ssize_t count)
{
	struct span *span = (struct span *)mapping->data;
	int64_t start_ns = 0;
	int result = 0;

	mapping->data = NULL;
	if (span && Py_IS_TYPE(span, &span_type)) {
		bool viewed = Py_REFCNT(span) > 1;

		start_ns = sync_start();
		result = span_call(span, viewed ? neat_mapping_finish : neat_mapping_close);
		if (!viewed)
			span->mapping = NULL;
	}
	Py_XDECREF(span);
	if (!result && start_ns && report_sync(start_ns, PyUnicode_FromString("unmap"), Py_None, 0))
		return NULL;
	return result ? raise_result(result) : Py_NewRef(Py_None);
}

static PyObject *mapping_get_array(struct mapping *mapping, void *unused)
{
	PyObject *geometry = mapping->geometry, *args[5] = { NULL }, *array = NULL;
	struct span *span = (struct span *)mapping->data;
	long long offset, start;

	if (!span || !Py_IS_TYPE(span, &span_type))
		return raise_from((PyObject *)mapping, "_live");
	args[2] = Py_NewRef(span);
	if (geometry == Py_None) {
		args[0] = PyLong_FromUnsignedLongLong(neat_mapping_get_length(span->mapping));
		args[1] = Py_NewRef(names.B);
		array = args[0] ? PyObject_Vectorcall(python.ndarray, args, 3, NULL) : NULL;
	} else if (!get_integer(geometry, names.offset, &offset) &&
		   !get_integer(geometry, names.start, &start) &&
		   (args[0] = PyObject_GetAttr(geometry, names.storage_shape)) &&
		   (args[1] = PyObject_GetAttr(geometry, names.dtype)) &&
		   (args[3] = PyLong_FromLongLong(offset - start)) &&
		   (args[4] = PyObject_GetAttr(geometry, names.strides))) {
		array = PyObject_Vectorcall(python.ndarray, args, 5, NULL);
	}
	for (size_t i = 0; i < Py_ARRAY_LENGTH(args); i++)
		Py_XDECREF(args[i]);
	return array;
}

static PyObject *mapping_get_address(struct mapping *mapping, void *unused)
{
	long long offset = 0, start = 0;
	struct span *span;

	if (mapping->geometry != Py_None &&
	    (get_integer(mapping->geometry, names.offset, &offset) ||
	     get_integer(mapping->geometry, names.start, &start)))
		return NULL;
	span = (struct span *)mapping->data;
	if (!span || !Py_IS_TYPE(span, &span_type))
		return raise_from((PyObject *)mapping, "_live");
	return PyLong_FromVoidPtr((char *)neat_mapping_get_data(span->mapping) + (offset - start));
}

static PyMethodDef mapping_methods[] = {
	METHOD("close", mapping_exit, METH_FASTCALL,
	       "Flush what was written, and let go. May be repeated."),
	METHOD("__enter__", enter, METH_NOARGS, NULL),
	METHOD("__exit__", mapping_exit, METH_FASTCALL, NULL),
	{ 0 },
};

static PyMemberDef mapping_members[] = {
	{ "mode", T_OBJECT, offsetof(struct mapping, mode), READONLY, "What it was mapped for." },
	{ "_data", T_OBJECT, offsetof(struct mapping, data), READONLY },
	{ "_geometry", T_OBJECT, offsetof(struct mapping, geometry), READONLY },
	{ 0 },
};

static PyGetSetDef mapping_getset[] = {
	{ "array", (getter)mapping_get_array, NULL,
	  "The tensor's elements, or the bytes of a buffer or an image. Read-only under READ." },
	{ "address", (getter)mapping_get_address, NULL,
	  "This process's address of the first element." },
	{ 0 },
};

PyTypeObject mapping_type = {
	.ob_base = { PyObject_HEAD_INIT(NULL) },
	.tp_name = "_neat_frames.Mapping",
	.tp_basicsize = sizeof(struct mapping),
	.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
	.tp_new = mapping_construct,
	.tp_traverse = (traverseproc)mapping_traverse,
	.tp_dealloc = (destructor)mapping_dealloc,
	.tp_methods = mapping_methods,
	.tp_members = mapping_members,
	.tp_getset = mapping_getset,
};
