#include "metrics/exposition.h"

#include <ctype.h>
#include <locale.h>
#include <math.h>
#include <stdbool.h>
#include <wchar.h>
#include <wctype.h>

static bool is_text(seen_item name) {
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t before = uselocale(utf8);
    const char *at = name.data;
    bool sound = true;
    for (size_t left = name.size, size = 0; sound && left > 0; left -= size, at += size) {
        wchar_t character = 0;
        size = mbrtowc(&character, at, left, &(mbstate_t){0});
        sound = size <= left && (iswprint((wint_t)character) || *at == '\n' || *at == '\t');
    }
    uselocale(before);
    if (utf8 != (locale_t)0) {
        freelocale(utf8);
    }
    return sound;
}

/* A label must be UTF-8. Any other name is percent-coded, and says so, so that no two are alike. */
static void put_filter(FILE *out, seen_item name) {
    bool as_text = is_text(name);
    (void)fputs("filter=\"", out);
    for (const unsigned char *at = name.data, *end = at + name.size; at < end; at++) {
        if (!as_text && (*at >= 0x80 || !isalnum(*at))) {
            (void)fprintf(out, "%%%02X", *at);
        } else if (*at == '\n' || *at == '"' || *at == '\\') {
            (void)fprintf(out, "\\%c", *at == '\n' ? 'n' : *at);
        } else {
            (void)fputc(*at, out);
        }
    }
    (void)fputs(as_text ? "\"" : "\",encoding=\"percent\"", out);
}

void put_sample(exposition *self, const char *suffix, const char *labels, double value) {
    FILE *out = self->out;
    if (self->help != NULL) {
        (void)fprintf(out, "# HELP %s%s %s\n# TYPE %s%s %s\n", self->prefix, self->name, self->help,
                      self->prefix, self->name, self->type);
        self->help = NULL;
    }
    (void)fprintf(out, "%s%s%s", self->prefix, self->name, suffix);
    if (self->filter.data != NULL) {
        (void)fputc('{', out);
        put_filter(out, self->filter);
        (void)fprintf(out, "%s%s}", *labels != '\0' ? "," : "", labels);
    } else if (*labels != '\0') {
        (void)fprintf(out, "{%s}", labels);
    }
    if (isfinite(value)) {
        (void)fprintf(out, " %.15g\n", value);
    } else {
        (void)fputs(isnan(value) ? " NaN\n" : " +Inf\n", out);
    }
}
