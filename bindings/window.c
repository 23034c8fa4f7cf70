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

struct window {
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

static PyObject *window_of_type(PyTypeObject *type, PyObject *data, PyObject *geometry,
				PyObject *mode)
{
	struct window *window = (struct window *)type->tp_alloc(type, 0);

	if (window) {
		window->data = Py_NewRef(data);
		window->geometry = Py_NewRef(geometry);
		window->mode = Py_NewRef(mode);
	}
	return (PyObject *)window;
}

static int attempt_map(void *context, int64_t timeout_ns)
{
	struct request *request = context;

	return neat_buffer_map(request->buffer, request->mode, request->offset, request->length,
			       request->flags, timeout_ns, &request->mapping);
}

static int label(struct span *span)
{
	PyObject *site = PyObject_CallNoArgs(python.call_site);

	if (!site)
		return -1;
	neat_mapping_set_label(span->mapping, PyBytes_AS_STRING(site));
	Py_DECREF(site);
	return 0;
}

static struct span *span_open(struct hold *hold, struct request *request, int64_t timeout_ns)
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
		request->mode = hold_is_read_only(hold) ? NEAT_READ : NEAT_READ_WRITE;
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

PyObject *window_open(struct hold *hold, PyObject *mode, long long offset, long long length,
		      PyObject *wait, PyObject *timeout, PyObject *geometry)
{
	struct request request = { .offset = offset, .length = length };
	int waits = wait ? PyObject_IsTrue(wait) : 1;
	int64_t timeout_ns, start_ns = sync_start();
	PyObject *window = NULL;
	struct span *span;

	if (waits < 0 || to_nanoseconds(timeout, -1, &timeout_ns))
		return NULL;
	if (!mode || mode == Py_None)
		mode = NULL;
	else if (Py_IS_TYPE(mode, (PyTypeObject *)python.MapMode))
		Py_INCREF(mode);
	else if (!(mode = PyObject_CallOneArg(python.check_mode, mode)))
		return NULL;
	request.mode = mode ? PyLong_AsLong(mode) : 0;
	request.flags = waits ? 0 : NEAT_MAP_NO_WAIT;
	span = span_open(hold, &request, timeout_ns);
	if (span)
		window = window_of_type((PyTypeObject *)python.Mapping, (PyObject *)span, geometry,
					mode
						?: span->read_only ? python.READ
								   : python.READ_WRITE);
	Py_XDECREF(span);
	Py_XDECREF(mode);
	if (window && start_ns &&
	    report_sync(start_ns, PyUnicode_FromString(map_names[request.mode]), hold->segment,
			length))
		Py_CLEAR(window);
	return window;
}

static PyObject *window_construct(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
	PyObject *data, *geometry, *mode;

	if (!PyArg_ParseTuple(args, "OOO", &data, &geometry, &mode))
		return NULL;
	return window_of_type(type, data, geometry, mode);
}

static int window_traverse(struct window *window, visitproc visit, void *arg)
{
	Py_VISIT(window->data);
	return 0;
}

static void window_dealloc(struct window *window)
{
	PyObject_GC_UnTrack(window);
	Py_XDECREF(window->data);
	Py_XDECREF(window->geometry);
	Py_XDECREF(window->mode);
	Py_TYPE(window)->tp_free(window);
}

static PyObject *window_exit(struct window *window, PyObject *const *args, Py_ssize_t count)
{
	struct span *span = (struct span *)window->data;
	int64_t start_ns = 0;
	int result = 0;

	window->data = NULL;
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

static PyObject *window_get_array(struct window *window, void *unused)
{
	PyObject *geometry = window->geometry, *args[5] = { NULL }, *array = NULL;
	struct span *span = (struct span *)window->data;
	long long offset, start;

	if (!span || !Py_IS_TYPE(span, &span_type))
		return raise_from((PyObject *)window, "_live");
	args[2] = Py_NewRef(span);
	if (geometry == Py_None) {
		args[0] = PyLong_FromUnsignedLongLong(neat_mapping_get_length(span->mapping));
		args[1] = Py_NewRef(python.BYTES);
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

static PyObject *window_get_address(struct window *window, void *unused)
{
	long long offset = 0, start = 0;
	struct span *span;

	if (window->geometry != Py_None && (get_integer(window->geometry, names.offset, &offset) ||
					    get_integer(window->geometry, names.start, &start)))
		return NULL;
	span = (struct span *)window->data;
	if (!span || !Py_IS_TYPE(span, &span_type))
		return raise_from((PyObject *)window, "_live");
	return PyLong_FromVoidPtr((char *)neat_mapping_get_data(span->mapping) + (offset - start));
}

static PyMethodDef window_methods[] = {
	METHOD("close", window_exit, METH_FASTCALL,
	       "Flush what was written, and let go. May be repeated."),
	METHOD("__enter__", enter, METH_NOARGS, NULL),
	METHOD("__exit__", window_exit, METH_FASTCALL, NULL),
	{ 0 },
};

static PyMemberDef window_members[] = {
	{ "mode", T_OBJECT, offsetof(struct window, mode), READONLY, "What it was mapped for." },
	{ "_data", T_OBJECT, offsetof(struct window, data), READONLY },
	{ "_geometry", T_OBJECT, offsetof(struct window, geometry), READONLY },
	{ 0 },
};

static PyGetSetDef window_getset[] = {
	{ "array", (getter)window_get_array, NULL,
	  "The tensor's elements, or the bytes of a buffer or an image. Read-only under READ." },
	{ "address", (getter)window_get_address, NULL,
	  "This process's address of the first element." },
	{ 0 },
};

PyTypeObject window_type = {
	.ob_base = { PyObject_HEAD_INIT(NULL) },
	.tp_name = "_neat_frames.Window",
	.tp_basicsize = sizeof(struct window),
	.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
	.tp_new = window_construct,
	.tp_traverse = (traverseproc)window_traverse,
	.tp_dealloc = (destructor)window_dealloc,
	.tp_methods = window_methods,
	.tp_members = window_members,
	.tp_getset = window_getset,
};
