/* The kernel's requests, as libfuse passes them on. Each of these replies, and may block until it does. */
#pragma once
#include "mount/parts.h"

/* lookup.c */
void on_lookup(fuse_req_t request, fuse_ino_t parent_id, const char *name);
void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t count);
void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);

/* file.c */
void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *info);
void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);

/* folder.c */
void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
void on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *info);
void on_releasedir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info);
