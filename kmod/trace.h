/* SPDX-License-Identifier: GPL-2.0-only */
/* Tracepoints: trace-cmd record -e neat, or perf record -e 'neat:*'. main.c defines them. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM neat

#if !defined(NEAT_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define NEAT_TRACE_H

#include <linux/tracepoint.h>

#include "internal.h"

/* Names are fixed arrays, since __assign_str() changed its arguments in 6.10. */
DECLARE_EVENT_CLASS(neat_buffer_class,
		    TP_PROTO(const struct neat_buffer *buffer),
		    TP_ARGS(buffer),
		    TP_STRUCT__entry(__field(u64, buffer)
				     __field(u64, offset)
				     __field(u64, nbytes)
				     __array(char, segment, NEAT_ABI_NAME_SIZE)),
		    TP_fast_assign(__entry->buffer = buffer->id;
				   __entry->offset = neat_buffer_offset(buffer);
				   __entry->nbytes = buffer->nbytes;
				   memcpy(__entry->segment, buffer->segment->name,
					  NEAT_ABI_NAME_SIZE);),
		    TP_printk("buffer=%llu segment=%s offset=%llu nbytes=%llu", __entry->buffer,
			      __entry->segment, __entry->offset, __entry->nbytes));

DEFINE_EVENT(neat_buffer_class, neat_buffer_carve,
	     TP_PROTO(const struct neat_buffer *buffer), TP_ARGS(buffer));

DEFINE_EVENT(neat_buffer_class, neat_buffer_free,
	     TP_PROTO(const struct neat_buffer *buffer), TP_ARGS(buffer));

TRACE_EVENT(neat_sync,
	    TP_PROTO(const struct neat_buffer *buffer, const struct neat_range *range,
		     const char *cache, bool invalidate),
	    TP_ARGS(buffer, range, cache, invalidate),
	    TP_STRUCT__entry(__field(u64, buffer)
			     __field(u64, offset)
			     __field(u64, length)
			     __field(bool, invalidate)
			     __array(char, cache, NEAT_ABI_NAME_SIZE)),
	    TP_fast_assign(__entry->buffer = buffer->id;
			   __entry->offset = range->start;
			   __entry->length = range->end - range->start;
			   __entry->invalidate = invalidate;
			   strscpy_pad(__entry->cache, cache, NEAT_ABI_NAME_SIZE);),
	    TP_printk("buffer=%llu offset=%llu length=%llu cache=%s invalidate=%d",
		      __entry->buffer, __entry->offset, __entry->length, __entry->cache,
		      __entry->invalidate));

/* For an external engine, the name is empty and paddr is zero. */
DECLARE_EVENT_CLASS(neat_job_class,
		    TP_PROTO(const struct neat_job *job, int error),
		    TP_ARGS(job, error),
		    TP_STRUCT__entry(__field(u64, job)
				     __field(u64, buffer)
				     __field(u64, offset)
				     __field(u64, length)
				     __field(u64, paddr)
				     __field(int, error)
				     __field(bool, write)
				     __array(char, engine, NEAT_ABI_NAME_SIZE)),
		    TP_fast_assign(__entry->job = job->id;
				   __entry->buffer = job->buffer->id;
				   __entry->offset = job->access.range.start;
				   __entry->length = job->access.range.end - __entry->offset;
				   __entry->paddr = job->paddr;
				   __entry->error = error;
				   __entry->write = job->access.write;
				   strscpy_pad(__entry->engine,
					       job->engine ? job->engine->name : "",
					       NEAT_ABI_NAME_SIZE);),
		    TP_printk("job=%llu engine=%s buffer=%llu offset=%llu length=%llu write=%d paddr=0x%llx error=%d",
			      __entry->job, __entry->engine, __entry->buffer, __entry->offset,
			      __entry->length, __entry->write, __entry->paddr, __entry->error));

DEFINE_EVENT(neat_job_class, neat_job_begin,
	     TP_PROTO(const struct neat_job *job, int error), TP_ARGS(job, error));

DEFINE_EVENT(neat_job_class, neat_job_quarantine,
	     TP_PROTO(const struct neat_job *job, int error), TP_ARGS(job, error));

DEFINE_EVENT(neat_job_class, neat_job_end,
	     TP_PROTO(const struct neat_job *job, int error), TP_ARGS(job, error));

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
