# SPDX-License-Identifier: GPL-2.0-only
# Builds neat.ko against KDIR. ARCH, CROSS_COMPILE and INSTALL_MOD_PATH pass through.
KDIR ?= /lib/modules/$(shell uname -r)/build

.PHONY: modules modules_install clean

modules modules_install clean:
	$(MAKE) -C $(KDIR) M=$(CURDIR) $@
