// SPDX-License-Identifier: Apache-2.0
/*
 * libneat for C++17: move-only owners of the C handles. Failures throw neat::Error.
 * <neat/memory.h> documents each call. For the rest of the C API, get() gives the
 * handle, and the constructors take one over.
 */
#ifndef NEAT_HPP
#define NEAT_HPP

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <neat.h>
#include <string>
#include <system_error>
#include <vector>

namespace neat
{

using Timeout = std::chrono::nanoseconds;
inline constexpr Timeout forever{ -1 };

/* code() is the errno, and what() has the text of neat_last_error(). */
class Error : public std::system_error
{
      public:
	explicit Error(int result)
	    : std::system_error(-result, std::generic_category(), neat_last_error())
	{
	}
};

/* Throw if @result, from any libneat call, is an error. */
inline void check(int result)
{
	if (result < 0)
		throw Error(result);
}

namespace detail
{

template <typename T, auto close> class Handle
{
      public:
	Handle() = default;
	explicit Handle(T *handle) noexcept : handle_(handle)
	{
	}

	T *get() const noexcept
	{
		return handle_.get();
	}
	explicit operator bool() const noexcept
	{
		return bool(handle_);
	}

      protected:
	struct Closer {
		void operator()(T *handle) const noexcept
		{
			close(handle);
		}
	};

	std::unique_ptr<T, Closer> handle_;
};

} // namespace detail

/* The CPU's access to a range. It keeps its buffer, and flushes when it is destroyed. */
class Mapping : public detail::Handle<neat_mapping, neat_mapping_close>
{
      public:
	using Handle::Handle;

	template <typename T = std::uint8_t> T *data() const noexcept
	{
		return static_cast<T *>(neat_mapping_get_data(get()));
	}
	/* In bytes. */
	std::size_t size() const noexcept
	{
		return neat_mapping_get_length(get());
	}
	std::uint8_t *begin() const noexcept
	{
		return data();
	}
	std::uint8_t *end() const noexcept
	{
		return data() + size();
	}

	/* As the destructor, but it reports a flush that fails. */
	void close()
	{
		check(neat_mapping_close(handle_.release()));
	}
};

/*
 * A device engine's access to a range. A Job from TensorBuffer::use() ends when its
 * scope is left normally. Any other Job that is destroyed or assigned to before end(),
 * as by an exception, is aborted: its buffer is quarantined until the engine is reset.
 */
class Job : public detail::Handle<neat_use, neat_use_abandon>
{
      public:
	using Handle::Handle;
	Job(Job &&) = default;
	Job &operator=(Job &&) = default;

	~Job()
	{
		if (ends_with_scope_ && std::uncaught_exceptions() == exceptions_)
			neat_use_end(handle_.release());
	}

	/* The engine's address of the range's first byte. Valid until end(). */
	std::uint64_t paddr() const noexcept
	{
		return neat_use_get_paddr(get());
	}

	/* The device is done. After abort(), this ends the quarantine. May be repeated. */
	void end()
	{
		check(neat_use_end(handle_.release()));
	}

	/* The device may still be running: quarantine the buffer. */
	void abort()
	{
		ends_with_scope_ = false;
		check(neat_use_abort(get()));
	}

      private:
	friend class TensorBuffer;

	bool ends_with_scope_ = false;
	int exceptions_ = std::uncaught_exceptions();
};

/* One hold on a buffer. A length of 0 means the rest of the buffer. */
class TensorBuffer : public detail::Handle<neat_buffer, neat_buffer_release>
{
      public:
	using Handle::Handle;

	/* @fd stays the caller's. */
	static TensorBuffer import_dmabuf(int fd)
	{
		neat_buffer *buffer;

		check(neat_buffer_import(fd, nullptr, nullptr, &buffer));
		return TensorBuffer(buffer);
	}

	/* A second hold, which is released on its own. */
	TensorBuffer share() const noexcept
	{
		return TensorBuffer(neat_buffer_ref(get()));
	}
	void release() noexcept
	{
		handle_.reset();
	}

	std::uint64_t buffer_id() const noexcept
	{
		return neat_buffer_get_id(get());
	}
	std::uint64_t nbytes() const noexcept
	{
		return neat_buffer_get_nbytes(get());
	}

	/* With no @engine, for the segment's first device engine. */
	std::uint64_t paddr(const char *engine = nullptr) const
	{
		std::uint64_t address;

		check(neat_buffer_get_paddr(get(), engine, &address));
		return address;
	}

	/* Null while the CPU may not touch the buffer. */
	void *vaddr() const
	{
		void *address;

		check(neat_buffer_get_vaddr(get(), &address));
		return address;
	}

	/* The caller closes the fd. */
	[[nodiscard]] int export_dmabuf(neat_mode mode = NEAT_READ_WRITE) const
	{
		int fd;

		check(neat_buffer_export(get(), mode, &fd));
		return fd;
	}

	[[nodiscard]] Mapping map(neat_mode mode, std::uint64_t offset = 0,
				  std::uint64_t length = 0, Timeout timeout = forever,
				  std::uint32_t flags = 0) const
	{
		neat_mapping *mapping;

		check(neat_buffer_map(get(), mode, offset, length, flags, timeout.count(),
				      &mapping));
		return Mapping(mapping);
	}

	/* A job for this scope. The device must be done when the scope is left normally. */
	[[nodiscard]] Job use(const std::string &engine, neat_mode mode, std::uint64_t offset = 0,
			      std::uint64_t length = 0, Timeout timeout = forever) const
	{
		neat_use *handle;

		check(neat_buffer_use(get(), engine.c_str(), mode, offset, length, timeout.count(),
				      &handle));
		Job job(handle);
		job.ends_with_scope_ = true;
		return job;
	}

	/* A job that lasts until its end(), which any thread may call. */
	[[nodiscard]] Job begin(const std::string &engine, neat_mode mode, std::uint64_t offset = 0,
				std::uint64_t length = 0, Timeout timeout = forever) const
	{
		neat_use *handle;

		check(neat_buffer_begin(get(), engine.c_str(), mode, offset, length,
					timeout.count(), &handle));
		return Job(handle);
	}
};

/* A handle on a segment. Its buffers stay valid after it is closed. */
class Segment : public detail::Handle<neat_segment, neat_segment_close>
{
      public:
	using Handle::Handle;

	/* @config gives the other settings, such as the backing and the flags. */
	static Segment create(const std::string &name, std::uint64_t nbytes,
			      const std::vector<std::string> &engines = {},
			      neat_segment_config config = {})
	{
		std::vector<const char *> tags;
		neat_segment *segment;

		for (const std::string &engine : engines)
			tags.push_back(engine.c_str());
		tags.push_back(nullptr);
		config.size = sizeof(config);
		config.name = name.c_str();
		config.nbytes = nbytes;
		config.engines = tags.data();
		check(neat_segment_create(&config, &segment));
		return Segment(segment);
	}

	static Segment open(const std::string &name)
	{
		neat_segment *segment;

		check(neat_segment_open(name.c_str(), &segment));
		return Segment(segment);
	}

	const neat_segment_info &info() const noexcept
	{
		return *neat_segment_get_info(get());
	}

	neat_segment_usage usage() const
	{
		neat_segment_usage usage{};

		check(neat_segment_get_usage(get(), &usage));
		return usage;
	}

	/* Carve a zeroed, page-aligned buffer. */
	TensorBuffer alloc(std::uint64_t nbytes) const
	{
		neat_buffer *buffer;

		check(neat_buffer_alloc(get(), nbytes, &buffer));
		return TensorBuffer(buffer);
	}

	/* Hold a buffer that another process of this user holds. */
	TensorBuffer buffer(std::uint64_t buffer_id) const
	{
		neat_buffer *buffer;

		check(neat_buffer_open(get(), buffer_id, &buffer));
		return TensorBuffer(buffer);
	}

	/* Remove the name, and close this handle. */
	void destroy(bool force = false)
	{
		check(neat_segment_destroy(get(), force));
		close();
	}

	void close() noexcept
	{
		handle_.reset();
	}
};

} // namespace neat

#endif
