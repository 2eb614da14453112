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
        LOGGER.log(Logger.Level.WARNING, name + String.format(Locale.ROOT, format, values));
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
