# The stress programs, each with libneat's sources built in: make asan/worker
ROOT = ../..
OUT = $(ROOT)/build/stress
LIBRARY = $(patsubst $(ROOT)/%.c,%.o,$(shell find $(ROOT)/libneat/src -name '*.c')) \
	libneat/preproc/display.o libneat/preproc/image.o libneat/preproc/format.o
PROGRAMS = worker channel_race scribble parsers
CFLAGS = -Og -g -Wall -Werror -MMD -MP -D_GNU_SOURCE -DNEAT_VERSION='"stress"' \
	-I$(ROOT)/libneat/include -I$(ROOT)/libneat/src -I$(ROOT)/kmod

asan = -fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all
tsan = -fsanitize=thread
# Calls fuse.c at each basic block.
fused = -fsanitize-coverage=trace-pc
worker = operations fuse
scribble = damage
scribble_flags = -Wl,--wrap=mmap,--wrap=munmap

define variant
$(OUT)/$1/%.o: $(ROOT)/%.c
	@mkdir -p $$(@D)
	$(CC) $(CFLAGS) $$(if $$(filter tests/%,$$*),$(filter-out $(fused),$($1)),$($1)) -c $$< -o $$@
endef

define program
.PHONY: $1/$2
$1/$2: $(OUT)/$1/$2
$(OUT)/$1/$2: $(addprefix $(OUT)/$1/,$(LIBRARY) $(patsubst %,tests/stress/%.o,$2 $($2)))
	$(CC) $($1) $($2_flags) $$^ -pthread -lm -o $$@
endef

# What the guests run.
.PHONY: workers
workers: asan/worker tsan/worker fused/worker

$(foreach v,asan tsan fused,$(eval $(call variant,$v)) \
	$(foreach p,$(PROGRAMS),$(eval $(call program,$v,$p))))
-include $(shell find $(OUT) -name '*.d' 2>/dev/null)
