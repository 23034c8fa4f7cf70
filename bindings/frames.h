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

/* A hold: one reference on a buffer, and what came with it through a channel. */
struct tensor_buffer {
	PyObject base;
	struct neat_buffer *buffer; /* NULL once released */
	PyObject *segment;
	PyObject *meta; /* bytes, or NULL */
	unsigned long long id, nbytes;
	long long timestamp_ns, sequence; /* -1: it did not come through a channel */
	bool read_only;			  /* for good, though other holds on the buffer may write */
	bool protected;			  /* read-only for now: the stages of a pipeline share it */
};

struct tensor {
	PyObject base;
	PyObject *memory; /* a TensorBuffer, or a Borrowed */
	PyObject *geometry;
	bool owner; /* release() releases @memory, which is otherwise the caller's */
};

extern PyTypeObject tensor_buffer_type, tensor_type, mapping_type, span_type;
extern PyTypeObject job_type, use_type;
extern PyTypeObject channel_type, pool_type, publisher_type, subscriber_type;

/* clang-format off */
/*
 * What C cannot make or reach by itself, which Python provides before its first use: the classes
 * to instantiate, MapMode's members by value, and two functions that raise neat's errors.
 * Any other call into Python is to a method of the object at hand.
 */
#define PROVIDED(X) X(TensorBuffer) X(Tensor) X(Mapping) X(ndarray) X(modes) X(check) X(nanoseconds)
/* Interned strings: attributes, methods, and numpy's code for uint8. */
#define NAMES(X) \
	X(start) X(end) X(offset) X(storage_shape) X(dtype) X(strides) X(_labels_views) X(_call_site) \
	X(_encode_view) X(_encode_meta) X(_check_timestamp) X(B)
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
 * The list syncs of memory.process.observers. sync_start() returns the time, or 0 if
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

/* buffer.c. Functions that take a struct neat_buffer own that reference, even if they fail. */
struct tensor_buffer *tensor_buffer_new(struct neat_buffer *buffer, PyObject *segment);
PyObject *tensor_buffer_copy(struct tensor_buffer *hold, struct neat_buffer *buffer);
PyObject *tensor_buffer_release(struct tensor_buffer *hold);
bool tensor_buffer_is_read_only(const struct tensor_buffer *hold);

/* tensor.c. Steals @hold, and returns it as a Tensor, or as it is if @geometry is None. */
PyObject *item_new(struct tensor_buffer *hold, PyObject *geometry);

/* preprocess.c */
PyObject *run_preprocessor(PyObject *module, PyObject *const *args, Py_ssize_t count);

/* top_k.c */
PyObject *top_k(PyObject *module, PyObject *args);

/* mapping.c. @mode, @wait and @timeout may be NULL. */
PyObject *open_mapping(struct tensor_buffer *hold, PyObject *mode, long long offset,
		       long long length, PyObject *wait, PyObject *timeout, PyObject *geometry);
PyObject *enter(PyObject *self, PyObject *unused);

#endif
