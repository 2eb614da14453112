package seen;

import java.lang.System.Logger;
import java.nio.charset.StandardCharsets;
import java.util.Locale;

/** The warnings of one open filter, each of which starts with its name. */
final class Log {
    private static final Logger LOGGER = System.getLogger("seen");

    final String name;

    Log(String name) {
        this.name = name;
    }

    void warn(String format, Object... values) {
        String text = name + String.format(Locale.ROOT, format, values);
        if (Background.isExiting()) {
            // By now, java.util.logging may have closed its handlers in a hook of its own.
            System.err.println("seen: " + text);
        } else {
            LOGGER.log(Logger.Level.WARNING, text);
        }
    }

    /** An item in quotes, with \xNN for each byte that is not printable ASCII. */
    static String quote(byte[] item) {
        StringBuilder text = new StringBuilder("'");
        for (char each : new String(item, StandardCharsets.ISO_8859_1).toCharArray()) {
            boolean plain = each >= ' ' && each <= '~' && each != '\\' && each != '\'';
            text.append(plain ? String.valueOf(each) : String.format("\\x%02x", (int) each));
        }
        return text.append('\'').toString();
    }
}
