/* SPDX-License-Identifier: Apache-2.0 */
/* A V4L2 capture queue, of either API. Calls return 0 or a negative errno. */
#ifndef NEAT_GST_CAPTURE_H
#define NEAT_GST_CAPTURE_H

#include <gst/video/video.h>
#include <linux/videodev2.h>

struct capture;

int capture_open(const char *path, struct capture **capture);
/* Frames that are still in use stay readable. */
void capture_close(struct capture *capture);
int capture_get_fd(const struct capture *capture);

/* Ask for a mode. The driver's answer comes back in @format, in the multi-planar form. */
int capture_set_format(struct capture *capture, struct v4l2_pix_format_mplane *format);
/* Ask for a time between frames. Many drivers ignore it. */
void capture_set_interval(struct capture *capture, struct v4l2_fract interval);
/* A pixel's width / height, in the format that was set. */
struct v4l2_fract capture_get_pixel_aspect(struct capture *capture);

/* Either capture into DMA-BUFs that capture_queue() is given, one for each frame, */
int capture_use_dmabufs(struct capture *capture);
/* or into @count buffers of the driver's, which queue themselves again when released. */
int capture_use_own(struct capture *capture, guint count);

/* Takes over the reference to @frame, even on failure. */
int capture_queue(struct capture *capture, GstBuffer *frame);
guint capture_count_queued(const struct capture *capture);
int capture_start(struct capture *capture);
/*
 * The frame's time is the driver's. -EAGAIN: no frame is ready, or the one that was is damaged.
 * -ENOLINK: the input's signal has changed, so the format no longer describes it.
 */
int capture_dequeue(struct capture *capture, GstBuffer **frame);

#endif
