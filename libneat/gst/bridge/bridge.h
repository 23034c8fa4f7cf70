/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Runs any GStreamer source, and turns its frames into neat buffers; or feeds such buffers to any
 * GStreamer sink. Private to the Python package, which reads this file with cffi: so no GStreamer
 * type appears here.
 *
 * One thread creates, pulls and closes. Any may interrupt, or release a frame.
 */
#ifndef NEAT_GST_BRIDGE_H
#define NEAT_GST_BRIDGE_H

#include <stdbool.h>
#include <stdint.h>

struct bridge;

/* Where a frame lies. */
enum bridge_place {
	BRIDGE_POOL,	 /* in a buffer that bridge_add_pool() gave */
	BRIDGE_IMPORT,	 /* in one DMA-BUF of the source's own */
	BRIDGE_SEPARATE, /* in one such DMA-BUF for each plane */
	BRIDGE_PLAIN,	 /* in ordinary memory of the source's own */
};

struct bridge_picture {
	uint32_t format; /* enum neat_format */
	uint32_t width, height;
	int32_t matrix, range, siting; /* neat's enums, or -1 where the source is silent */
	uint32_t rotation, mirror;
	uint32_t transfer;   /* enum neat_transfer */
	int32_t primaries;   /* enum neat_primaries, or -1 for the transfer's usual ones */
	bool has_alpha;	     /* the fourth byte is alpha, as in BGRA, and not padding */
	double pixel_aspect; /* a pixel's width / height */
	double peak_nits;    /* or 0 */
	double fps;	     /* or 0 for a variable rate */
	int64_t strides[4];
	uint64_t offsets[4]; /* in the buffer; or addresses, if there is no buffer */
};

struct bridge_frame {
	struct bridge_picture picture;
	enum bridge_place place;
	int writer;	/* enum writer, for BRIDGE_POOL */
	void *buffer;	/* a struct neat_buffer, or NULL */
	bool is_shared; /* an element may read its memory, or give that again as a later frame */
	uint64_t sequence;
	int64_t pts_ns; /* or -1 */
};

/* The first thing that went wrong. Valid until the bridge is closed. */
struct bridge_failure {
	char *domain; /* GStreamer's, or "frame" for one that can't be trusted */
	int code;
	char *element, *factory;
	char *message, *debug;
};

enum bridge_event {
	BRIDGE_FRAME,
	BRIDGE_NEEDS_BUFFERS, /* the source waits for bridge_add_pool() */
	BRIDGE_QUIET,	      /* the time ran out */
	BRIDGE_END,
	BRIDGE_INTERRUPTED,
	BRIDGE_FAILED,
};

struct bridge_status {
	bool live;
	const char *decoder; /* the factory of the video decoder, or NULL. Never freed. */
	bool autoplugged;    /* decodebin chose that decoder */
	bool awaits_key_frame;
	uint32_t in_flight;	       /* frames that have yet to go back to the source */
	uint64_t imports;	       /* of DMA-BUFs, so far */
	uint64_t needed_nbytes;	       /* bytes in each buffer that the source waits for */
	struct bridge_picture offered; /* the format and size of the latest pool */
	struct bridge_failure failure;
};

/* Start GStreamer. Returns NULL, or why it can't be. */
const char *bridge_init(void);
/* The text that these return is for bridge_free_text(). */
char *bridge_version(void);
/* Lines of "NAME", each followed by lines of "\tFORMAT MIN_W MAX_W MIN_H MAX_H". */
char *bridge_list_devices(const char *provider);
void bridge_free_text(char *text);
/* Whether there is such an element; and unless @property is NULL, whether it has that. */
bool bridge_has(const char *factory, const char *property);

/* Never NULL: a bad @description fails the first pull. @caps, unless NULL, narrow the frames. */
struct bridge *bridge_create(const char *description, const char *caps, bool offer_pool);
/* The same for a description that takes frames and has no source: see bridge_feed_*(). */
struct bridge *bridge_create_feed(const char *description);
/* For each element of that name or factory, even one that is made later. Before the start. */
void bridge_set(struct bridge *bridge, const char *element, const char *property,
		const char *value);
/* Keep decodebin from choosing this decoder. Before the start. */
void bridge_avoid_decoder(struct bridge *bridge, const char *factory);
void bridge_start(struct bridge *bridge);
/* For bridge_free_text(): lines of "FACTORY\tCLASS\tURI", with a URI only for a file that is read.
 */
char *bridge_list_elements(struct bridge *bridge);
/* False if a new bridge would miss what this one has read, as from a pipe. */
bool bridge_can_restart(struct bridge *bridge);
enum bridge_event bridge_pull(struct bridge *bridge, int64_t timeout_ns,
			      struct bridge_frame **frame);
/*
 * Answer BRIDGE_NEEDS_BUFFERS with a struct neat_pool. It stays the caller's, who may close it
 * after the bridge, or once buffers of another size than @nbytes are needed.
 */
void bridge_add_pool(struct bridge *bridge, void *pool, uint64_t nbytes);
void bridge_get_status(struct bridge *bridge, struct bridge_status *status);
/* End this pull and all later ones. */
void bridge_interrupt(struct bridge *bridge);
/* Frames and their buffers stay valid. */
void bridge_close(struct bridge *bridge);
void bridge_frame_free(struct bridge_frame *frame);

/* The elements that get the frames: one for each branch of a tee. */
struct bridge_readers {
	bool have_device, have_software;
	bool take_any_layout; /* all are likely to take any strides and offsets, by GstVideoMeta */
};

/* The copies that GStreamer makes of a frame that is fed. */
struct bridge_copies {
	bool repacks;	  /* a reader takes only GStreamer's own layout */
	uint32_t drivers; /* how many can't take the frame as it lies */
};

/* Each @image is a struct neat_image. A feed's failures and its end come from bridge_pull(). */

struct bridge_readers bridge_feed_get_readers(struct bridge *bridge);
/* What bridge_feed_get_copies() is likely to say. It starts nothing, so it touches no file. */
struct bridge_copies bridge_feed_predict(struct bridge *bridge, const void *image, bool is_dmabuf,
					 uint64_t nbytes);
/* Wait until the frame before has been taken, and any negotiation is over. False: time ran out. */
bool bridge_feed_wait(struct bridge *bridge, int64_t timeout_ns);
/* Hold a struct neat_buffer for the next push. If its image is new, start to negotiate: so wait. */
void bridge_feed_prepare(struct bridge *bridge, void *buffer, const void *image, double rate);
/* For the frame that is held. */
struct bridge_copies bridge_feed_get_copies(struct bridge *bridge);
/* The buffer stays held until the last element has let go of it. */
void bridge_feed_push(struct bridge *bridge, int64_t pts_ns, int64_t duration_ns);
void bridge_feed_end(struct bridge *bridge);

#endif
