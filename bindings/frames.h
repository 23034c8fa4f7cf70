/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The calls that Python makes for each frame, as base classes of TensorBuffer,
 * Tensor, Mapping, Pool and the ends of a channel. A call through cffi costs more
 * than libneat's whole work for these. What is rare, such as an error or an
 * argument that needs checking, goes back to the Python layer.
 *
 * This module shares a file with cffi's, so that there is one libneat.
 */
#ifndef NEAT_FRAMES_H
#define NEAT_FRAMES_H

#include <Python.h>
#include <neat.h>
#include <structmember.h>

/* One reference on a buffer, and what came with it through a channel. */
struct hold {
	PyObject base;
	struct neat_buffer *buffer; /* NULL once released */
	PyObject *segment;
	PyObject *meta; /* bytes, or NULL */
	unsigned long long id, nbytes;
	long long timestamp_ns, sequence; /* -1: it did not come through a channel */
	bool read_only;			  /* for good, though other holds on the buffer may write */
	bool protected;			  /* read-only for now: the stages of a pipeline share it */
};

struct view {
	PyObject base;
	PyObject *memory; /* a hold, or what stands in for one under a borrowed tensor */
	PyObject *geometry;
	bool owner;
};

extern PyTypeObject hold_type, view_type, window_type, span_type;
extern PyTypeObject job_type, use_type;
extern PyTypeObject channel_type, pool_type, publisher_type, subscriber_type;

/* clang-format off */
/* What the Python layer provides, each before its first use. */
#define PROVIDED(X)                                                                                \
	X(TensorBuffer) X(Tensor) X(Mapping) X(MapMode) X(READ) X(READ_WRITE) X(BYTES) X(ndarray)  \
	X(check) X(check_mode) X(nanoseconds) X(call_site) X(encode_view) X(decode_view)           \
	X(encode_meta) X(check_timestamp) X(refuse_item) X(segment_at)
/* Attribute names, interned. */
#define NAMES(X) X(start) X(end) X(offset) X(storage_shape) X(dtype) X(strides) X(_labels_views)
/* clang-format on */
#define FIELD(name) PyObject *name;

extern struct provided {
	PROVIDED(FIELD)
} python;

extern struct names {
	NAMES(FIELD)
} names;

#define METHOD(name, function, flags, doc)                                                         \
	{ name, (PyCFunction)(void (*)(void))function, flags, doc }
#define KEYWORDS (METH_FASTCALL | METH_KEYWORDS)

struct signature {
	const char *function;
	Py_ssize_t required, positional;
	const char *names[6];
};

/* module.c. Functions that return an int return -1 with an exception set. */
int unpack(const struct signature *signature, PyObject *const *args, Py_ssize_t count,
	   PyObject *keywords, PyObject **values);
int to_nanoseconds(PyObject *timeout, int64_t fallback, int64_t *ns);
int get_integer(PyObject *object, PyObject *name, long long *value);
PyObject *raise_result(int result);
/*
 * The list neatctl.memory.observers.syncs. sync_start() returns the time, or 0 if
 * nothing observes. With a time, report_sync() calls each observer; it steals @name.
 */
extern PyObject *sync_observers;
int64_t sync_start(void);
int report_sync(int64_t start_ns, PyObject *name, PyObject *segment, unsigned long long nbytes);
/* Call a Python method whose job is to raise. */
PyObject *raise_from(PyObject *self, const char *method);

/*
 * Call @attempt until it does not time out, @timeout_ns is over or a signal
 * handler raises. It may also stop the wait by setting *@cancelled to None.
 * If @quick, the first attempt keeps the GIL and does not wait.
 */
int wait_for(int (*attempt)(void *context, int64_t timeout_ns), void *context, int64_t timeout_ns,
	     bool quick, PyObject *const *cancelled);

/* hold.c. Both take over their first argument, even if they fail. */
struct hold *hold_new(struct neat_buffer *buffer, PyObject *segment);
bool hold_is_read_only(const struct hold *hold);
PyObject *item_new(struct hold *hold, PyObject *geometry);

/* stages.c */
PyObject *stage_preprocess(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* window.c. @mode, @wait and @timeout may be NULL. */
PyObject *window_open(struct hold *hold, PyObject *mode, long long offset, long long length,
		      PyObject *wait, PyObject *timeout, PyObject *geometry);
PyObject *enter(PyObject *self, PyObject *unused);

#endif
