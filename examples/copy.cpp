// SPDX-License-Identifier: Apache-2.0
/*
 * neat from C++: fill a buffer, copy it, and read the copy. With an engine's name
 * that device does the copy, which needs root; without one the CPU does.
 *
 *   c++ -std=c++17 examples/copy.cpp $(pkg-config --cflags --libs neat) -o copy && ./copy
 */
#include <algorithm>
#include <iostream>
#include <neat.hpp>
#include <numeric>

static void copy(const std::string &engine, const neat::TensorBuffer &to,
		 const neat::TensorBuffer &from)
{
	neat::Job reading = from.use(engine, NEAT_READ), writing = to.use(engine, NEAT_WRITE);

	/* Program your device here. If this throws, both buffers are quarantined. */
	neat::check(
		neat_engine_copy(engine.c_str(), writing.paddr(), reading.paddr(), to.nbytes()));
}

int main(int argc, char **argv)
try {
	const std::vector<std::string> engines(argv + 1, argv + argc);
	auto segment = neat::Segment::create("cpp-example", 1 << 20, engines);
	auto sent = segment.alloc(256), received = segment.alloc(256);

	{
		auto bytes = sent.map(NEAT_WRITE);
		std::iota(bytes.begin(), bytes.end(), 0);
	}
	if (engines.empty()) {
		auto from = sent.map(NEAT_READ), to = received.map(NEAT_WRITE);
		std::copy(from.begin(), from.end(), to.begin());
	} else {
		copy(engines[0], received, sent);
	}
	auto bytes = received.map(NEAT_READ);
	std::cout << "the sum is " << std::accumulate(bytes.begin(), bytes.end(), 0) << "\n";
} catch (const neat::Error &error) {
	std::cerr << error.what() << "\n";
	return 1;
}
