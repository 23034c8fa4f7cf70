/* SPDX-License-Identifier: GPL-2.0-only */
/* What each file offers the others. Included by internal.h. */
#ifndef NEAT_CALLS_H
#define NEAT_CALLS_H

/* backing.c */
int neat_backing_init(void);
void neat_backing_exit(void);
bool neat_backing_suits(const struct neat_backing *backing, const struct neat_ioc_segment *config,
			bool contiguous);
int neat_backing_fill(struct neat_segment *segment);
void neat_backing_empty(struct neat_segment *segment);
void neat_backing_clear(struct neat_segment *segment, unsigned long first, unsigned long count);
void neat_backing_evict(struct neat_buffer *buffer, struct neat_range range);

/* bind.c */
int neat_bind_locked(struct device *dev, const struct neat_ioc_engine *arg, bool deviceless);
int neat_bind_deviceless(const struct neat_ioc_engine *arg);
void neat_bind_exit(void);
int neat_ioctl_engine_bind(struct neat_call *call);
int neat_ioctl_engine_unbind(struct neat_call *call);

/* buffer.c */
void neat_buffer_init(void);
struct neat_buffer *neat_buffer_carve(struct neat_segment *segment, u64 nbytes,
				      struct dma_buf *foreign);
struct neat_buffer *neat_buffer_find(struct neat_segment *segment, u64 id);
struct neat_buffer *neat_buffer_from(struct neat_segment *segment, unsigned long page);
struct neat_buffer *neat_buffer_next(struct neat_buffer *buffer);
void neat_buffer_put(struct neat_buffer *buffer);
void neat_buffer_publish_status(struct neat_buffer *buffer);
void neat_buffers_untrack(struct neat_segment *segment);
void neat_buffers_retag(struct neat_segment *segment);

/* cache.c: all but the first under buffer->lock */
void neat_count_sync(const struct neat_buffer *buffer, struct neat_range range,
		     const struct neat_engine *engine, bool invalidate);
void neat_cache_clean(struct neat_buffer *buffer, struct neat_range range);
void neat_cache_invalidate(struct neat_buffer *buffer, struct neat_range range);
void neat_cache_untrack(struct neat_buffer *buffer);
void neat_cache_written(struct neat_buffer *buffer, struct neat_range range);
void neat_cache_add_span(struct neat_buffer *buffer, struct neat_span *span);
void neat_cache_to_cpu(struct neat_buffer *buffer, const struct neat_access *access);
void neat_cache_from_cpu(struct neat_buffer *buffer, const struct neat_access *access);
bool neat_cache_would_go_stale(const struct neat_job *job);
void neat_cache_to_engine(struct neat_job *job);
void neat_cache_from_engine(struct neat_job *job);

/* copy.c */
int neat_copy_init(void);
void neat_copy_exit(void);
int neat_ioctl_engine_copy(struct neat_call *call);
int neat_ioctl_buffer_copy(struct neat_call *call);

/* cpu.c */
#define NEAT_CPU_EXTERNAL BIT(31)	/* beside enum neat_abi_cpu_flags: through a DMA-BUF */
int neat_cpu_begin(struct neat_buffer *buffer, const void *owner, const struct neat_access *access,
		   u32 flags, long timeout);
void neat_cpu_end(struct neat_buffer *buffer, const void *owner, const struct neat_access *access,
		  u32 flags);
void neat_cpu_forget(struct neat_buffer *buffer, const void *owner);
int neat_ioctl_cpu_begin(struct neat_call *call);
int neat_ioctl_cpu_end(struct neat_call *call);

/* devicetree.c */
void neat_devicetree_init(void);
void neat_devicetree_exit(void);

/* dma.c */
bool neat_dma_is_translated(struct device *dev);
bool neat_dma_is_in_reach(struct device *dev, struct sg_table *sgt);
bool neat_dma_is_contiguous(struct sg_table *sgt);
int neat_dma_map(struct neat_dma *dma, struct device *dev, struct neat_segment *segment,
		 unsigned long first, unsigned long count, bool writable, unsigned int max_entry);
void neat_dma_unmap(struct neat_dma *dma);

/* driver.c */
int neat_jobs_begin_with_file(struct neat_engine *engine, struct neat_job_request *requests,
			      unsigned int count, long timeout, struct file **sync_file);

/* engine.c */
struct neat_engine *neat_engine_add(struct device *dev, const struct neat_engine_config *config,
				    u32 abi_flags, bool deviceless);
void neat_engine_remove(void *engine);
int neat_engine_start(struct neat_engine *engine);
int neat_engine_stop(struct neat_engine *engine, bool force);
void neat_engine_unlist(struct neat_engine *engine);
struct neat_engine *neat_engine_find(const char *name);
bool neat_device_is_engine(const struct device *dev);
int neat_engine_check_free(const struct device *dev, const char *name, bool by_driver);
struct neat_engine *neat_engine_get(const char *name);
void neat_engine_put(struct neat_engine *engine);
void neat_engine_describe(struct neat_engine *engine, struct neat_ioc_engine *info);
int neat_ioctl_engine_reset(struct neat_call *call);
int neat_ioctl_engine_query(struct neat_call *call);
int neat_ioctl_engine_next(struct neat_call *call);

/* export.c */
void neat_dmabuf_set_name(struct dma_buf *dmabuf, const struct neat_buffer *buffer);
struct neat_buffer *neat_export_unwrap(struct dma_buf *dmabuf);
int neat_ioctl_buffer_export(struct neat_call *call);

/* extent.c */
void neat_extents_init(struct neat_extents *extents, unsigned long pages);
int neat_extent_take(struct neat_extents *extents, struct neat_extent *extent, unsigned long count);
void neat_extent_give(struct neat_extents *extents, struct neat_extent *extent);
unsigned long neat_extents_largest_gap(const struct neat_extents *extents);
struct neat_extent *neat_extent_from(struct neat_extents *extents, unsigned long page);
struct neat_extent *neat_extent_next(struct neat_extents *extents, struct neat_extent *extent);

/* fence.c */
struct dma_fence *neat_fence_create(const struct neat_job *job);
void neat_fence_signal(struct dma_fence *fence, int error);
int neat_fences_publish(struct neat_job_request *requests, unsigned int count,
			unsigned int *blocked);
int neat_fence_wait_foreign(struct neat_buffer *buffer, bool write, long *timeout);

/* foreign.c */
struct neat_buffer *neat_buffer_from_dmabuf(struct dma_buf *dmabuf);
struct neat_buffer *neat_foreign_carve(struct neat_segment *segment, int fd, u64 nbytes);
int neat_foreign_map(struct neat_buffer *buffer, unsigned int tag, struct neat_engine *engine);
void neat_foreign_unmap(struct neat_buffer *buffer, unsigned int tag);
struct neat_foreign *neat_foreign_create(struct neat_buffer *buffer, struct dma_buf *dmabuf);
void neat_foreign_free(struct neat_foreign *foreign);

/* foreign_sync.c: none under buffer->lock */
void neat_foreign_lock(struct neat_foreign *foreign);
void neat_foreign_unlock(struct neat_foreign *foreign);
void neat_foreign_end_access(struct neat_foreign *foreign);
void neat_foreign_clean(struct neat_buffer *buffer);
int neat_foreign_to_cpu(struct neat_buffer *buffer, bool write);
int neat_foreign_to_engine(struct neat_job *job);
void neat_foreign_from_engine(struct neat_job *job);

/* hold.c */
int neat_hold_add(struct neat_link *link, struct neat_buffer *buffer, bool writable);
void neat_holds_drop_all(struct neat_link *link);
struct neat_buffer *neat_hold_get(struct neat_link *link, u64 id, bool *writable);
struct neat_buffer *neat_hold_get_at(struct neat_link *link, unsigned long page, bool *writable);
int neat_ioctl_buffer_carve(struct neat_call *call);
int neat_ioctl_buffer_hold(struct neat_call *call);
int neat_ioctl_buffer_import(struct neat_call *call);
int neat_ioctl_buffer_drop(struct neat_call *call);

/* ioctl.c */
long neat_ioctl(struct file *file, unsigned int command, unsigned long argument);
bool neat_name_is_valid(const char *name);
long neat_timeout(s64 ns);
int neat_access_init(struct neat_access *access, const struct neat_buffer *buffer, u64 offset,
		     u64 length, bool write);
struct neat_buffer *neat_access_get(struct neat_link *link, const struct neat_abi_access *from,
				    struct neat_access *access);

/* job.c */
struct neat_job *neat_job_create(struct neat_buffer *buffer, struct neat_engine *engine,
				 const struct neat_access *access);
void neat_job_put(struct neat_job *job);
int neat_jobs_wait_and_lock(struct neat_buffer *buffer, const struct neat_access *access,
			    bool external_too, long *timeout);
int neat_job_start(struct neat_job *job, long *timeout);
bool neat_job_end(struct neat_job *job, int error);
void neat_job_quarantine(struct neat_job *job, int error);
void neat_jobs_revoke(struct neat_engine *engine, bool device_stopped);

/* link.c */
extern const struct file_operations neat_link_fops;
void neat_link_attach(struct neat_link *link, struct neat_segment *segment, u32 rights, bool owner);
int neat_ioctl_link_disown(struct neat_call *call);
int neat_ioctl_link_adopt(struct neat_call *call);
int neat_ioctl_link_fork(struct neat_call *call);

/* listing.c */
typedef int neat_hold_visitor(const struct neat_buffer *buffer, const struct neat_abi_hold *hold,
			      void *context);
int neat_holds_walk(struct neat_segment *segment, u64 *cursor, neat_hold_visitor *visit,
		    void *context);
int neat_ioctl_segment_holds(struct neat_call *call);
int neat_ioctl_engine_jobs(struct neat_call *call);

/* mmap.c */
int neat_mmap_export(struct neat_buffer *buffer, struct vm_area_struct *vma, bool writable);
int neat_mmap(struct file *file, struct vm_area_struct *vma);

/* netlink.c */
int neat_netlink_init(void);
void neat_netlink_exit(void);
void neat_netlink_event(enum neat_nl_command command, const char *segment, const char *engine,
			u64 buffer_id);

/* quarantine.c */
typedef void neat_job_visitor(const struct neat_job *job, void *context);
void neat_quarantine_add(struct neat_job *job);
void neat_quarantine_remove(struct neat_job *job);
u64 neat_quarantine_sequence(void);
unsigned int neat_quarantine_end(const struct neat_quarantine_filter *filter);
unsigned int neat_quarantine_walk(const char *name, neat_job_visitor *visit, void *context);

/* quota.c */
int neat_quota_charge(kuid_t uid, u64 bytes, unsigned int segments);
void neat_quota_uncharge(kuid_t uid, u64 bytes, unsigned int segments);

/* registry.c */
u32 neat_segment_rights(const struct neat_segment *segment);
struct neat_segment *neat_segment_make(struct neat_ioc_segment *config, kgid_t gid);
void neat_segment_disown(struct neat_segment *segment);
void neat_registry_exit(void);
int neat_ioctl_segment_create(struct neat_call *call);
int neat_ioctl_segment_open(struct neat_call *call);
int neat_ioctl_segment_query(struct neat_call *call);
int neat_ioctl_segment_destroy(struct neat_call *call);
int neat_ioctl_segment_next(struct neat_call *call);

/* reserved.c */
const struct neat_backing *neat_reserved_get(struct device_node *node);
u64 neat_reserved_largest_free(const struct neat_backing *backing);
void neat_reserved_exit(void);

/* scrub.c */
int neat_scrub_init(struct neat_segment *segment);
void neat_scrub_exit(struct neat_segment *segment);
void neat_scrub_give(struct neat_segment *segment, const struct neat_extent *extent);
unsigned long neat_scrub_take(struct neat_segment *segment, const struct neat_extent *extent,
			      unsigned long *first);

/* segment.c */
int neat_segment_check(const struct neat_ioc_segment *config);
struct neat_segment *neat_segment_create(const struct neat_ioc_segment *config,
					 const struct neat_backing *backing, kgid_t gid);
struct neat_segment *neat_segment_create_stand_in(u64 nbytes);
int neat_segment_register(struct neat_segment *segment);
void neat_segment_put(struct neat_segment *segment);
void neat_segment_describe(struct neat_segment *segment, struct neat_ioc_segment *info);

/* sync.c */
int neat_sync_init(void);
void neat_sync_exit(void);
struct device *neat_sync_device(void);
bool neat_platform_snoops(void);
void neat_sync_pages(struct page **pages, struct neat_range range, bool invalidate);
struct page **neat_sync_find_pages(struct device *dev, dma_addr_t address, unsigned long count);

/* tag.c */
int neat_tag_map(struct neat_segment *segment, struct neat_tag *tag, struct neat_engine *engine);
void neat_tag_unmap(struct neat_segment *segment, struct neat_tag *tag);
void neat_tags_bind(struct neat_engine *engine);
void neat_tags_revoke(struct neat_engine *engine);
int neat_tag_find(struct neat_segment *segment, const char *name);
struct neat_engine *neat_tag_get_engine(struct neat_buffer *buffer, const char *name);
int neat_tag_paddr(const struct neat_buffer *buffer, unsigned int tag,
		   const struct neat_engine *engine, dma_addr_t *paddr);
int neat_ioctl_buffer_address(struct neat_call *call);

/* use.c */
void neat_link_abort_jobs(struct neat_link *link);
int neat_ioctl_job_begin(struct neat_call *call);
int neat_ioctl_job_end(struct neat_call *call);

#endif
