// SPDX-License-Identifier: Apache-2.0
/* What becomes of a neat::Job at each way out of its scope. Runs in the lab, as root. */
#undef NDEBUG
#include <cassert>
#include <neat.hpp>
#include <stdexcept>
#include <thread>

static const char engine[] = "mla";

/* Checks the engine's jobs, and then ends the quarantined ones. */
static bool has(unsigned int running, unsigned int quarantined)
{
	neat_engine_info info;

	neat::check(neat_engine_query(engine, &info));
	neat::check(neat_engine_reset(engine));
	return info.jobs == running + quarantined && info.quarantined == quarantined;
}

template <typename Work> static bool fails_with(std::errc code, Work work)
{
	try {
		work();
	} catch (const neat::Error &error) {
		return error.code() == code;
	}
	return false;
}

/* A job that begins and ends while an exception unwinds the stack is not aborted. */
struct Cleanup {
	const neat::TensorBuffer &buffer;

	~Cleanup()
	{
		auto job = buffer.use(engine, NEAT_WRITE);
	}
};

int main()
{
	auto segment = neat::Segment::create("cpp-jobs", 1 << 20, { engine });
	auto buffer = segment.alloc(4096);
	auto map = [&] { buffer.map(NEAT_READ, 0, 0, neat::Timeout(0)).close(); };

	{
		auto job = buffer.use(engine, NEAT_WRITE, 64);
		assert(job.paddr() == buffer.paddr() + 64 && has(1, 0));
		assert(fails_with(std::errc::resource_deadlock_would_occur, map));
	}
	assert(has(0, 0));

	try {
		auto job = buffer.use(engine, NEAT_WRITE);
		throw std::runtime_error("the driver failed");
	} catch (const std::runtime_error &) {
		assert(fails_with(std::errc::io_error, map) && has(0, 1));
	}
	try {
		Cleanup cleanup{ buffer };
		throw std::runtime_error("something else failed");
	} catch (const std::runtime_error &) {
		assert(has(0, 0));
	}

	buffer.use(engine, NEAT_WRITE).abort();
	assert(has(0, 1));
	(void)buffer.begin(engine, NEAT_WRITE);
	assert(has(0, 1));

	auto job = buffer.begin(engine, NEAT_WRITE);
	assert(fails_with(std::errc::timed_out, map));
	std::thread([moved = std::move(job)]() mutable { moved.end(); }).join();
	assert(has(0, 0));

	job = buffer.begin(engine, NEAT_WRITE);
	job.abort();
	buffer.release();
	assert(segment.usage().buffers == 1);
	job.end();
	assert(segment.usage().buffers == 0 && has(0, 0));
}
