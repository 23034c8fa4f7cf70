// SPDX-License-Identifier: GPL-2.0-only
/*
 * What each user has taken: the segments they made, and the buffers they carved
 * from other users' segments. CMA escapes memory cgroups, so this is its only limit.
 */
#include <linux/mm.h>
#include <linux/moduleparam.h>

#include "internal.h"

#define SEGMENTS_PER_USER 1024

struct account {
	u64 bytes;
	unsigned int segments;
};

static int quota_mb = -1;
module_param(quota_mb, int, 0644);
MODULE_PARM_DESC(quota_mb, "MiB for each user without CAP_SYS_RESOURCE (default -1: half of RAM)");

static DEFINE_MUTEX(accounts_lock);
static DEFINE_XARRAY(accounts);

static int check_limits(const struct account *account)
{
	int mb = READ_ONCE(quota_mb);
	u64 limit = mb < 0 ? neat_bytes(totalram_pages() / 2) : (u64)mb << 20;

	if (account->bytes <= limit && account->segments <= SEGMENTS_PER_USER)
		return 0;
	if (capable(CAP_SYS_RESOURCE))
		return 0;
	return account->bytes > limit ? -EDQUOT : -EMLINK;
}

static struct account *find_or_open(kuid_t uid)
{
	struct account *account = xa_load(&accounts, __kuid_val(uid));

	if (account)
		return account;
	account = kzalloc(sizeof(*account), GFP_KERNEL);
	if (account && xa_insert(&accounts, __kuid_val(uid), account, GFP_KERNEL)) {
		kfree(account);
		return NULL;
	}
	return account;
}

static void subtract(kuid_t uid, u64 bytes, unsigned int segments)
{
	struct account *account = xa_load(&accounts, __kuid_val(uid));

	account->bytes -= bytes;
	account->segments -= segments;
	if (!account->bytes)
		kfree(xa_erase(&accounts, __kuid_val(uid)));
}

int neat_quota_charge(kuid_t uid, u64 bytes, unsigned int segments)
{
	struct account *account;
	int err = -ENOMEM;

	mutex_lock(&accounts_lock);
	account = find_or_open(uid);
	if (account) {
		account->bytes += bytes;
		account->segments += segments;
		err = check_limits(account);
		if (err)
			subtract(uid, bytes, segments);
	}
	mutex_unlock(&accounts_lock);
	return err;
}

void neat_quota_uncharge(kuid_t uid, u64 bytes, unsigned int segments)
{
	mutex_lock(&accounts_lock);
	subtract(uid, bytes, segments);
	mutex_unlock(&accounts_lock);
}
