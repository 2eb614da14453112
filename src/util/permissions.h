/* Gives one file the permissions of another, so that the same users can read and write both. */
#ifndef SEEN_UTIL_PERMISSIONS_H
#define SEEN_UTIL_PERMISSIONS_H

/* Gives the file at `path` the owner, the group, the mode and the access control list of `model`,
 * as far as this user may. Where it cannot have that owner or that group, they get their rights by
 * name in its list. No one gets a right that `model` does not give, except the file's own owner.
 * Symbolic links are followed. A failure leaves the file as it was, or narrower than `model`. */
void sn_copy_permissions(const char *model, const char *path);

#endif
