/* Prints this host's name and address, once every way of asking has agreed on them. */
#include "common.h"
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

static in_addr_t address_of(struct sockaddr *address) { return ((struct sockaddr_in *)address)->sin_addr.s_addr; }

int main(void) {
    char name[64], found_name[64], service[16], buffer[1024];
    struct utsname system;
    CHECK(!gethostname(name, sizeof name) && !uname(&system) && !strcmp(system.nodename, name));
    CHECK(gethostname(found_name, 2) == -1 && errno == ENAMETOOLONG);

    struct addrinfo *found, hints = {.ai_flags = AI_CANONNAME | AI_ADDRCONFIG, .ai_socktype = SOCK_STREAM};
    CHECK(!getaddrinfo(name, "7471", &hints, &found) && !strcmp(found->ai_canonname, name));
    struct in_addr address = {address_of(found->ai_addr)};
    CHECK(!getnameinfo(found->ai_addr, found->ai_addrlen, found_name, sizeof found_name, service, sizeof service,
                       NI_NAMEREQD | NI_NUMERICSERV));
    CHECK(!strcmp(found_name, name) && !strcmp(service, "7471"));
    int socket_ = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!bind(socket_, found->ai_addr, found->ai_addrlen));
    freeaddrinfo(found);

    struct hostent entry, *result = gethostbyname(name);
    int error;
    CHECK(result && !memcmp(result->h_addr_list[0], &address, 4) && !result->h_addr_list[1]);
    CHECK(gethostbyname_r(name, &entry, buffer, 8, &result, &error) == ERANGE);
    CHECK(!gethostbyaddr_r(&address, 4, AF_INET, &entry, buffer + 1, sizeof buffer - 1, &result, &error));
    CHECK(!strcmp(result->h_name, name) && !result->h_aliases[0]);

    struct ifaddrs *interfaces;
    CHECK(!getifaddrs(&interfaces) && address_of(interfaces->ifa_addr) == address.s_addr);
    CHECK(!(interfaces->ifa_flags & IFF_LOOPBACK) && if_nametoindex(interfaces->ifa_name));
    struct ifreq request = {};
    strcpy(request.ifr_name, interfaces->ifa_name);
    CHECK(!ioctl(socket_, SIOCGIFADDR, &request) && address_of(&request.ifr_addr) == address.s_addr);
    freeifaddrs(interfaces);

    printf("%s %s\n", name, inet_ntoa(address));
}
