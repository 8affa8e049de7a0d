package vsphere

import (
	"fmt"
	"regexp"
	"strings"
)

// instanceType must be what cloud-provider-vsphere gives, as Pods may select it. That is why
// each system that it does not know, such as Debian 12 or Rocky Linux, is "unknown" here too.
func instanceType(cpus, memoryMB int32, guestID string) string {
	if cpus == 0 {
		return ""
	}
	return fmt.Sprintf("vsphere-vm.cpu-%d.mem-%dgb.os-%s", cpus, memoryMB/1024, systemOf(guestID))
}

var (
	guestSuffix = regexp.MustCompile(`(_?64Guest|Guest64|Guest)$`)

	// These fit a guest ID without its suffix.
	keptAsItIs = regexp.MustCompile(`^(asianux[3457]|centos[67]?|coreos|darwin|debian([4-9]|10)|dos|eComStation2?|` +
		`fedora|freebsd|mandrake|mandriva|netware[456]|nld9|oes|openServer[56]|(open)?suse|oracleLinux[67]?|os2|` +
		`other|rhel([2-9]|10)|sjds|sles(1[012])?|solaris([6-9]|1[01])|ubuntu|vmkernel(5|6|65)?|win(31|95|98))$`)
	inLowerCase = regexp.MustCompile(`^(turboLinux|unixWare7|windowsHyperV|win(2000|Longhorn|Me|Net|NT|Vista|XP).*)$`)
	someLinux   = regexp.MustCompile(`^(generic|other(24x|26x|3x)?)Linux$`)
	someDarwin  = regexp.MustCompile(`^darwin1[0-6]$`)

	renamed = map[string]string{
		"redhat": "rhel", "vmwarePhoton": "photon", "windows7": "win7", "windows8": "win8", "windows9": "win10",
		"windows7Server": "win7server", "windows8Server": "win8server", "windows9Server": "win10server",
	}
)

func systemOf(guestID string) string {
	switch stem := guestSuffix.ReplaceAllString(guestID, ""); {
	case guestID == "centos64Guest", guestID == "sles64Guest":
		return stem + "64"
	case keptAsItIs.MatchString(stem):
		return stem
	case inLowerCase.MatchString(stem):
		return strings.ToLower(stem)
	case someLinux.MatchString(stem):
		return "linux"
	case someDarwin.MatchString(stem):
		return "darwin"
	case renamed[stem] != "":
		return renamed[stem]
	}
	return "unknown"
}
