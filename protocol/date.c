#include "protocol/date.h"

#include <time.h>

#define DAY 86400

bool http_date_parse(const char *text, uint64_t *ret_seconds)
{
    struct tm time = {0};
    const char *end = strptime(text, "%a, %d %b %Y %H:%M:%S GMT", &time);

    if (!end || *end || time.tm_year < 70)
        return false;
    *ret_seconds = (uint64_t)timegm(&time);
    return true;
}

static uint32_t leap_years_through(uint32_t year)
{
    return year / 4 - year / 100 + year / 400;
}

static uint32_t days_before(uint32_t year)
{
    return (year - 1970) * 365 + leap_years_through(year - 1) - leap_years_through(1969);
}

static void put_two_digits(char *out, uint32_t value)
{
    out[0] = (char)('0' + value / 10);
    out[1] = (char)('0' + value % 10);
}

void http_date_format(uint32_t seconds, char text[HTTP_DATE_SIZE])
{
    uint32_t days = seconds / DAY, year = 1970 + days / 365, month = 0;

    if (days < days_before(year))
        year--;

    uint32_t day = days - days_before(year), february = days_before(year + 1) - days_before(year) == 366 ? 29 : 28;
    const uint32_t month_lengths[] = {31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    for (; month < 11 && day >= month_lengths[month]; month++)
        day -= month_lengths[month];

    memcpy(text, "Www, DD Mmm YYYY hh:mm:ss GMT", HTTP_DATE_SIZE);
    memcpy(text, &"ThuFriSatSunMonTueWed"[days % 7 * 3], 3);
    put_two_digits(text + 5, day + 1);
    memcpy(text + 8, &"JanFebMarAprMayJunJulAugSepOctNovDec"[month * 3], 3);
    put_two_digits(text + 12, year / 100);
    put_two_digits(text + 14, year % 100);
    put_two_digits(text + 17, seconds % DAY / 3600);
    put_two_digits(text + 20, seconds % 3600 / 60);
    put_two_digits(text + 23, seconds % 60);
}
