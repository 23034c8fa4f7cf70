PYTHON ?= python3
# ninja can't read the job server of make before 4.4.
unexport MAKEFLAGS MFLAGS
SYSTEM_PATH := $(PATH)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

SEED = 1
STRESS_GUEST = $(addprefix tests/stress/test_,model.py kills.py races.py soak.py) tests/stress/guest
C_SOURCES = $(shell find bindings libneat examples benchmarks tests -regex '.*\.[ch]\(pp\)?' -not -path 'tests/lab/*' -not -path 'tests/kmod/*')

.PHONY: build demo bench test test-quick test-host test-guest test-cameras stress matrix compile-checks lint api format clean
.PHONY: guest-programs deb install uninstall

build: build/build.ninja
	@ninja --quiet -C build

.venv/ready: pyproject.toml tools/develop.py
	$(PYTHON) -m venv .venv
	.venv/bin/python tools/develop.py
	@touch $@

build/build.ninja: | .venv/ready
	@tools/need pkg-config libgstreamer-plugins-base1.0-dev libvulkan-dev glslang-tools
	meson setup build -Dpython=true -Dwerror=true -Ddebug=true >/dev/null

demo: build
	@model=$$(python examples/resnet18.py) && set -x && \
		neatctl run examples/data/cockatoo.mp4 --model "$$model"

bench: build
	@tools/need libyuv0 time
	@python tools/develop.py bench
	@python -m benchmarks $(ONLY)

test: test-cameras test-guest test-host compile-checks

test-quick: build
	pytest --quiet $(addprefix tests/,memory ipc admin imaging/test_python.py pipeline stages cli)

test-host: build
	@tools/need g++ graphviz pkg-config zsh fish groff-base gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user \
		gcc-arm-linux-gnueabihf libc6-dev-armhf-cross
	@tools/need gstreamer1.0-plugins-base gstreamer1.0-plugins-good gstreamer1.0-libav \
		gir1.2-gst-rtsp-server-1.0 python3-gi gstreamer1.0-tools gstreamer1.0-plugins-bad
	@tools/need mesa-vulkan-drivers vulkan-validationlayers
	pytest

build/fake-camera.so: tests/cameras/fake.c tests/cameras/fake_decoder.c
	$(CC) -shared -fPIC -Wall -Werror $^ -o $@ \
		$$(pkg-config --cflags --libs gstreamer-video-1.0 gstreamer-allocators-1.0)

test-cameras: build build/fake-camera.so
	@tools/need libcamera-ipa $(addprefix gstreamer1.0-,libav libcamera plugins-good)
	tests/lab/run --timeout 1200 -- pytest tests/cameras/guest tests/engines/guest/test_v4l2.py

# A compiler would take minutes in the guest.
LINK_NEAT = -Wall -Wextra -Werror -Ilibneat/include -Lbuild/libneat -lneat -Wl,-rpath,'$$ORIGIN/../libneat'
guest-programs: build
	@tools/need g++
	@mkdir -p build/examples
	$(CC) examples/uio_dma.c $(LINK_NEAT) -o build/examples/uio_dma
	$(CXX) -std=c++17 examples/copy.cpp $(LINK_NEAT) -o build/examples/copy
	$(CXX) -std=c++17 tests/libneat/guest/jobs.cpp $(LINK_NEAT) -pthread -o build/examples/jobs

test-guest: build guest-programs
	@tools/need python3-pyroute2
	@$(MAKE) -s -C tests/stress workers
	tests/lab/run --timeout 2400 -- pytest $(addprefix tests/diagnosis/guest/test_,doctor.py selftest.py uio_bringup.py) \
		$(STRESS_GUEST) tests/memory tests/ipc tests/admin/test_apply.py tests/kmod tests/devices tests/heaps \
		tests/watch tests/libneat/guest tests/runtimes/guest
	tests/lab/run --timeout 600 --no-module -- pytest tests/heaps/guest tests/stress/test_races.py
	tests/lab/run --timeout 600 --no-module --append "intel_iommu=off cma=0 swiotlb=force" -- \
		pytest tests/diagnosis/guest/test_broken_boot.py
	tests/lab/matrix no-iommu

stress: export NEAT_STRESS = full
stress: export NEAT_STRESS_SEED = $(SEED)
stress: build
	@$(MAKE) -s -C tests/stress workers
	pytest --quiet tests/stress tests/admin/test_fuzz.py
	tests/lab/run --kernel 7.x-debug --cpus 2 --timeout 3600 -- \
		pytest --quiet $(STRESS_GUEST) tests/kmod/guest/test_fuzz.py
	tests/lab/run --no-module --cpus 2 --timeout 1200 -- pytest --quiet tests/stress/test_races.py

matrix: build
	tests/lab/matrix

compile-checks:
	tests/lab/compile

lint: build
	ruff check
	ruff format --check
	mypy
	lint-imports --cache-dir build/import-linter
	clang-format --dry-run --Werror $(C_SOURCES)
	tests/lab/lint

api: build
	NEAT_RECORD_API=1 pytest --quiet tests/api

format: .venv/ready
	ruff check --fix --quiet --exit-zero
	ruff format
	clang-format -i $(C_SOURCES)

deb:
	tools/deb dist

# For the system's Python, and not that of .venv. See docs/install.md.
PREFIX ?= /usr/local
LIBDIR ?= lib
INSTALLER = PATH='$(SYSTEM_PATH)' $(PYTHON) tools/install.py --destdir='$(DESTDIR)' --prefix='$(PREFIX)'

install:
	@$(INSTALLER) --libdir='$(LIBDIR)' --kdir='$(KDIR)' --cross-compile='$(CROSS_COMPILE)' $(PARTS)

uninstall:
	@$(INSTALLER) --uninstall

clean:
	rm -rf build .venv
