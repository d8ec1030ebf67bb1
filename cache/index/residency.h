/* Finds out whether LMDB would have to wait for the disk to look a key up. It has no such call of its own. */
#pragma once
#include "base/buffer.h"

/* The offset of the first page on the way to the key that is not in RAM, or 0. The way ends at the leaf, so it leaves
 * out the pages of a value of over 2 KiB.
 *
 * The answer is a hint: the file may be damaged, or change meanwhile. It reads only within `file`, which is a mapping.
 */
uint64_t residency_find_absent_page(Slice file, Slice key);
