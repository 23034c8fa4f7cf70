// SPDX-License-Identifier: Apache-2.0
/* The bases of Pool, Publisher and Subscriber, which share the handling of a cffi handle. */
#include "frames.h"

#define DEFAULT_TIMEOUT_NS INT64_C(5000000000)

struct wrapper {
	PyObject base;
	PyObject *handle; /* cffi's, which closes @pointer when it goes; None once closed */
	void *pointer;
	/* Of a pool's items; or of a channel's last item, cached for the next. */
	PyObject *segment;
	PyObject *geometry;
	PyObject *view; /* @geometry, as the bytes of a struct neat_view */
	uint64_t nbytes;
	struct neat_segment_info info;
};

struct call {
	void *pointer;
	struct neat_message message;
};

static PyObject *wrapper_attach(struct wrapper *wrapper, PyObject *args)
{
	PyObject *handle, *segment = Py_None, *geometry = Py_None;
	unsigned long long address;

	if (!PyArg_ParseTuple(args, "OK|OO", &handle, &address, &segment, &geometry))
		return NULL;
	wrapper->pointer = (void *)(uintptr_t)address;
	Py_XSETREF(wrapper->handle, Py_NewRef(handle));
	Py_XSETREF(wrapper->segment, Py_NewRef(segment));
	Py_XSETREF(wrapper->geometry, Py_NewRef(geometry));
	Py_RETURN_NONE;
}

static void wrapper_dealloc(struct wrapper *wrapper)
{
	Py_XDECREF(wrapper->handle);
	Py_XDECREF(wrapper->segment);
	Py_XDECREF(wrapper->geometry);
	Py_XDECREF(wrapper->view);
	Py_TYPE(wrapper)->tp_free(wrapper);
}

/* A failure has an exception set, unless it is a timeout. */
static int wrapper_call(struct wrapper *wrapper, int (*attempt)(void *call, int64_t timeout_ns),
			struct call *call, int64_t timeout_ns)
{
	PyObject *handle = Py_XNewRef(wrapper->handle);
	int result = -ECANCELED;

	call->pointer = wrapper->pointer;
	if (handle && handle != Py_None)
		result = wait_for(attempt, call, timeout_ns, true, &wrapper->handle);
	if (result == -ECANCELED && !PyErr_Occurred())
		raise_from((PyObject *)wrapper, "_live");
	else if (result && result != -ETIMEDOUT)
		raise_result(result);
	Py_XDECREF(handle);
	return result;
}

static int attempt_acquire(void *context, int64_t timeout_ns)
{
	struct call *call = context;

	return neat_pool_acquire(call->pointer, timeout_ns, &call->message.buffer);
}

static PyObject *acquire(struct wrapper *wrapper, PyObject *const *args, Py_ssize_t count,
			 PyObject *keywords)
{
	static const struct signature signature = { "acquire", 0, 1, { "timeout" } };
	PyObject *timeout = NULL;
	int64_t timeout_ns;
	struct call call;
	int result;

	if (unpack(&signature, args, count, keywords, &timeout) ||
	    to_nanoseconds(timeout, DEFAULT_TIMEOUT_NS, &timeout_ns))
		return NULL;
	result = wrapper_call(wrapper, attempt_acquire, &call, timeout_ns);
	if (result)
		return raise_result(result);
	return item_new(tensor_buffer_new(call.message.buffer, wrapper->segment),
			wrapper->geometry);
}

static int attempt_send(void *context, int64_t timeout_ns)
{
	struct call *call = context;

	return neat_publisher_send(call->pointer, &call->message, timeout_ns);
}

static PyObject *view_for(struct wrapper *wrapper, PyObject *geometry)
{
	PyObject *view;

	if (geometry == wrapper->geometry)
		return Py_NewRef(wrapper->view);
	view = PyObject_CallMethodOneArg((PyObject *)wrapper, names._encode_view, geometry);
	if (view) {
		Py_XSETREF(wrapper->view, Py_NewRef(view));
		Py_SETREF(wrapper->geometry, Py_NewRef(geometry));
	}
	return view;
}

static int to_timestamp(struct wrapper *wrapper, PyObject *given, int64_t *timestamp_ns)
{
	PyObject *checked;

	if (!given || given == Py_None)
		return 0;
	checked = PyObject_CallMethodOneArg((PyObject *)wrapper, names._check_timestamp, given);
	if (!checked)
		return -1;
	*timestamp_ns = PyLong_AsLongLong(checked);
	Py_DECREF(checked);
	return 0;
}

static PyObject *send_item(struct wrapper *wrapper, PyObject *const *args, Py_ssize_t count,
			   PyObject *keywords)
{
	static const struct signature signature = {
		"send", 1, 2, { "item", "meta", "timeout", "timestamp_ns" }
	};
	PyObject *values[4] = { NULL }, *view = NULL, *meta = NULL, *memory;
	struct call call = { .message = { .size = sizeof(call.message), .timestamp_ns = -1 } };
	int result = -EINVAL;
	int64_t timeout_ns;
	struct tensor_buffer *hold;
	bool is_tensor;

	if (unpack(&signature, args, count, keywords, values) ||
	    to_nanoseconds(values[2], DEFAULT_TIMEOUT_NS, &timeout_ns) ||
	    to_timestamp(wrapper, values[3], &call.message.timestamp_ns))
		return NULL;
	is_tensor = PyObject_TypeCheck(values[0], &tensor_type);
	memory = is_tensor ? ((struct tensor *)values[0])->memory : values[0];
	if (!PyObject_TypeCheck(memory, &tensor_buffer_type))
		return PyObject_CallMethod((PyObject *)wrapper, "_refuse_item", "(O)", values[0]);
	hold = (struct tensor_buffer *)memory;
	if (!hold->buffer)
		return raise_from(memory, "_raise_released");
	/* Another thread may release the item meanwhile. */
	call.message.buffer = neat_buffer_ref(hold->buffer);

	if (is_tensor && !(view = view_for(wrapper, ((struct tensor *)values[0])->geometry)))
		goto out;
	if (values[1] && values[1] != Py_None &&
	    !(meta = PyObject_CallMethodOneArg((PyObject *)wrapper, names._encode_meta, values[1])))
		goto out;
	call.message.view = view ? (void *)PyBytes_AS_STRING(view) : NULL;
	call.message.meta = meta ? PyBytes_AS_STRING(meta) : NULL;
	call.message.meta_bytes = meta ? Py_MIN((size_t)PyBytes_GET_SIZE(meta), UINT32_MAX) : 0;
	result = wrapper_call(wrapper, attempt_send, &call, timeout_ns);
out:
	if (result)
		raise_result(result);
	neat_buffer_release(call.message.buffer);
	Py_XDECREF(view);
	Py_XDECREF(meta);
	return result ? NULL : Py_NewRef(Py_None);
}

static int attempt_recv(void *context, int64_t timeout_ns)
{
	struct call *call = context;

	return neat_subscriber_recv(call->pointer, timeout_ns, &call->message);
}

static PyObject *segment_of(struct wrapper *wrapper, struct neat_buffer *buffer)
{
	struct neat_segment *pointer = neat_buffer_get_segment(buffer);
	const struct neat_segment_info *info = neat_segment_get_info(pointer);
	PyObject *segment;

	if (wrapper->segment != Py_None && !memcmp(info, &wrapper->info, sizeof(*info)))
		return Py_NewRef(wrapper->segment);
	segment = PyObject_CallMethod((PyObject *)wrapper, "_segment_at", "N",
				      PyLong_FromVoidPtr(pointer));
	if (segment) {
		memcpy(&wrapper->info, info, sizeof(*info));
		Py_SETREF(wrapper->segment, Py_NewRef(segment));
	}
	return segment;
}

static PyObject *geometry_of(struct wrapper *wrapper, const struct neat_view *view, uint64_t nbytes)
{
	PyObject *bytes, *geometry;

	if (!view->size)
		return Py_NewRef(Py_None);
	if (wrapper->view && !memcmp(view, PyBytes_AS_STRING(wrapper->view), sizeof(*view)) &&
	    nbytes == wrapper->nbytes)
		return Py_NewRef(wrapper->geometry);
	bytes = PyBytes_FromStringAndSize((const char *)view, sizeof(*view));
	geometry = bytes ? PyObject_CallMethod((PyObject *)wrapper, "_decode_view", "OK", bytes,
					       (unsigned long long)nbytes)
			 : NULL;
	if (geometry) {
		wrapper->nbytes = nbytes;
		Py_XSETREF(wrapper->view, Py_NewRef(bytes));
		Py_SETREF(wrapper->geometry, Py_NewRef(geometry));
	}
	Py_XDECREF(bytes);
	return geometry;
}

static PyObject *item_of(struct wrapper *wrapper, const struct neat_message *message)
{
	PyObject *segment = segment_of(wrapper, message->buffer), *geometry, *item;
	struct tensor_buffer *hold = tensor_buffer_new(message->buffer, segment ?: Py_None);

	Py_XDECREF(segment);
	geometry = segment && hold ? geometry_of(wrapper, message->view, hold->nbytes) : NULL;
	if (geometry && message->meta_bytes &&
	    !(hold->meta = PyBytes_FromStringAndSize(message->meta, message->meta_bytes)))
		Py_CLEAR(geometry);
	if (!geometry) {
		Py_XDECREF(hold);
		return NULL;
	}
	hold->timestamp_ns = message->timestamp_ns;
	hold->sequence = message->sequence;
	item = item_new(hold, geometry);
	Py_DECREF(geometry);
	return item;
}

static PyObject *receive(struct wrapper *wrapper, int64_t timeout_ns, bool must)
{
	char meta[NEAT_META_MAX];
	struct neat_view view;
	struct call call = {
		.message = { sizeof(call.message), sizeof(meta), .view = &view, .meta = meta },
	};
	int result = wrapper_call(wrapper, attempt_recv, &call, timeout_ns);

	if (result == -ETIMEDOUT && !must)
		Py_RETURN_NONE;
	return result ? raise_result(result) : item_of(wrapper, &call.message);
}

static PyObject *recv_item(struct wrapper *wrapper, PyObject *const *args, Py_ssize_t count,
			   PyObject *keywords)
{
	static const struct signature signature = { "recv", 0, 1, { "timeout" } };
	PyObject *timeout = NULL;
	int64_t timeout_ns;

	if (unpack(&signature, args, count, keywords, &timeout) ||
	    to_nanoseconds(timeout, -1, &timeout_ns))
		return NULL;
	return receive(wrapper, timeout_ns, true);
}

static PyObject *try_recv(struct wrapper *wrapper, PyObject *unused)
{
	return receive(wrapper, 0, false);
}

static PyMethodDef channel_methods[] = {
	METHOD("_attach", wrapper_attach, METH_VARARGS, NULL),
	METHOD("__enter__", enter, METH_NOARGS, NULL),
	{ 0 },
};

static PyMemberDef wrapper_members[] = {
	{ "_handle", T_OBJECT, offsetof(struct wrapper, handle) },
	{ 0 },
};

#define WRAPPER_TYPE(name, methods)                                                                \
	{                                                                                          \
		.ob_base = { PyObject_HEAD_INIT(NULL) },                                           \
		.tp_name = "_neat_frames." name,                                                   \
		.tp_basicsize = sizeof(struct wrapper),                                            \
		.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,                              \
		.tp_new = PyType_GenericNew,                                                       \
		.tp_dealloc = (destructor)wrapper_dealloc,                                         \
		.tp_methods = methods,                                                             \
		.tp_members = wrapper_members,                                                     \
	}

#define CHANNEL_TYPE(name, ...)                                                                    \
	{                                                                                          \
		.ob_base = { PyObject_HEAD_INIT(NULL) },                                           \
		.tp_name = "_neat_frames." name,                                                   \
		.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,                              \
		.tp_base = &channel_type,                                                          \
		.tp_methods = (PyMethodDef[]){ __VA_ARGS__, { 0 } },                               \
	}

static PyMethodDef pool_methods[] = {
	METHOD("_attach", wrapper_attach, METH_VARARGS, NULL),
	METHOD("__enter__", enter, METH_NOARGS, NULL),
	METHOD("__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, NULL),
	METHOD("acquire", acquire, KEYWORDS,
	       "acquire($self, timeout=5.0)\n--\n\n"
	       "Take an item that nobody holds. It returns when its last holder lets go.\n\n"
	       "If none is free within `timeout` seconds, raise a `TimeoutError` that names the "
	       "holders."),
	{ 0 },
};

PyTypeObject pool_type = WRAPPER_TYPE("Pool", pool_methods);
PyTypeObject channel_type = WRAPPER_TYPE("Channel", channel_methods);

PyTypeObject publisher_type = CHANNEL_TYPE(
	"Publisher",
	METHOD("send", send_item, KEYWORDS,
	       "send($self, item, meta=None, *, timeout=5.0, timestamp_ns=None)\n--\n\n"
	       "Hand a tensor or a buffer to every subscriber. It stays yours to release.\n\n"
	       "`meta` is anything that JSON can hold. The timestamp defaults to "
	       "`time.monotonic_ns()`.\nIf a subscriber's queue stays full for `timeout` seconds, "
	       "nobody gets the item, and\na `TimeoutError` names that subscriber."));

PyTypeObject subscriber_type = CHANNEL_TYPE(
	"Subscriber",
	METHOD("recv", recv_item, KEYWORDS,
	       "recv($self, timeout=None)\n--\n\n"
	       "Return the next item, read-only, or raise `TimeoutError` after `timeout` seconds."),
	METHOD("try_recv", try_recv, METH_NOARGS, "Return the next item, or None if none waits."));
